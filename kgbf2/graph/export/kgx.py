"""Export the graph as KGX: a node table and an edge table that use the Biolink Model."""

from pathlib import Path
from typing import BinaryIO

import polars as pl

from kgbf2.graph.biolink import map_to_predicate
from kgbf2.graph.export.names import check_ids, drop_invalid_names
from kgbf2.graph.export.tsv import SEPARATOR_PATTERN, SOURCES, SYNONYMS, write_fields
from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import CURATION, TRIPLE


def prepare_table_paths(output: Path) -> tuple[Path, Path]:
    """Return the paths of the node table and the edge table.

    An `output` such as graph.tsv gives graph_nodes.tsv and graph_edges.tsv. Any other `output` is a
    directory, which is created if necessary.
    """
    if output.suffix == ".tsv" and not output.is_dir():
        return output.with_name(f"{output.stem}_nodes.tsv"), output.with_name(f"{output.stem}_edges.tsv")
    output.mkdir(exist_ok=True)
    return output / "nodes.tsv", output / "edges.tsv"


def write_nodes(graph: Graph, file: BinaryIO) -> None:
    """Write the entities of `graph` as a KGX node table."""
    check_ids(graph.entities, ("id",), SEPARATOR_PATTERN, "KGX")
    check_ids(graph.facts, ("relation",), SEPARATOR_PATTERN, "KGX")
    entities = drop_invalid_names(graph.entities, r"\p{Cc}", r"[\p{Cc}|]", "KGX")
    categories = pl.col("types").list.filter(pl.element().str.starts_with("biolink:"))
    columns = {
        "id": pl.col("id"),
        "category": _join_list(categories).replace("", "biolink:NamedThing"),
        "name": pl.col("label"),
        "description": _replace_control_characters(pl.col("description")),
        "synonym": _join_list(SYNONYMS),
        "xref": _join_list(pl.col("xrefs")),
        "kgbf2_types": _join_list(pl.col("types")),
        "deprecated": pl.col("obsolete"),
    }
    _write_table(file, entities, columns)


def write_edges(graph: Graph, file: BinaryIO) -> None:
    """Write the facts of `graph` as a KGX edge table."""
    relation = pl.col("relation")
    is_text_relation = relation.is_in(graph.relations.filter("text")["id"].implode())
    columns = {
        "subject": pl.col("head"),
        "predicate": relation.replace({id: map_to_predicate(id) for id in graph.facts["relation"].unique()}),
        "object": pl.col("tail"),
        "kgbf2_relation": relation,
        "primary_knowledge_source": _to_information_resource(SOURCES),
        "provided_by": _join_list(SOURCES),
        "knowledge_level": pl.when(is_text_relation)
        .then(pl.lit("text_co_occurrence"))
        .otherwise(pl.lit("knowledge_assertion")),
        "agent_type": pl.when(is_text_relation)
        .then(pl.lit("text_mining_agent"))
        .when(pl.col("sources").list.contains(CURATION))
        .then(pl.lit("manual_agent"))
        .otherwise(pl.lit("not_provided")),
        "publications": pl.col("document"),
        "weight": pl.col("weight"),
    }
    # Only PubMed ids are exported, because other document ids may be the names of private files.
    pubmed_evidence = graph.scan_evidence().filter(pl.col("document").str.contains(r"^PMID:\d+$"))
    publications = pubmed_evidence.group_by(TRIPLE).agg(pl.col("document").unique().sort().str.join("|"))
    _write_table(
        file, graph.facts.join(publications.collect(), TRIPLE, "left", maintain_order="left"), columns
    )


def _to_information_resource(sources: pl.Expr) -> pl.Expr:
    """Return an `infores:` CURIE for the first of `sources`, preferring any source to the curators.

    >>> sources = pl.DataFrame({"sources": [["curation", "http://purl.obolibrary.org/obo/go.owl"]]})
    >>> sources.select(_to_information_resource(pl.col("sources"))).item()
    'infores:go'
    """
    name = sources.list.filter(pl.element() != CURATION).list.first().fill_null(CURATION)
    base_name = name.str.strip_prefix("infores:").str.strip_chars_end("/#").str.replace(r"^.*[/\\]", "")
    stem = base_name.str.replace(r"(.)(\.[A-Za-z][A-Za-z0-9]*)+$", "$1").str.to_lowercase()
    return "infores:" + stem.str.replace_all(r"[^a-z0-9]+", "-").str.strip_chars("-").replace("", "unknown")


def _write_table(file: BinaryIO, rows: pl.DataFrame, columns: dict[str, pl.Expr]) -> None:
    file.write("\t".join(columns).encode() + b"\n")
    write_fields(file, rows, list(columns.values()))


def _replace_control_characters(text: pl.Expr) -> pl.Expr:
    return text.str.replace_all(r"\p{Cc}+", " ")


def _join_list(values: pl.Expr) -> pl.Expr:
    """Join `values` with `|`. KGX cannot escape that character, so within a value it becomes `¦`."""
    return _replace_control_characters(
        values.list.eval(pl.element().str.replace_all("|", "¦", literal=True)).list.join("|")
    )
