"""Loader for the UMLS Semantic Network: SRDEF, with the links of SRSTR, SRSTRE1 or SRSTRE2."""

from collections.abc import Iterator, Sequence

import polars as pl

from kgbf2.graph.schema import TRIPLE, Tables
from kgbf2.reading.delimited import filter_rows, reject_rows, require_values
from kgbf2.reading.input import InputFile
from kgbf2.reading.loader import IngestOptions, Loader, Match, Report
from kgbf2_loaders.biomedical.rrf import detect_rrf_table, read_rrf_rows

_TABLES = ("srdef", "srstr", "srstre1", "srstre2")
_SRDEF_COLUMNS = {"UI": 1, "record_type": 0, "name": 2, "description": 4, "inverse": 9}
_LINK_COLUMNS = {"head": 0, "relation": 1, "tail": 2, "status": 3}


def _detect_semantic_network(file: InputFile) -> Match:
    return Match.SPECIAL if detect_rrf_table(file) in _TABLES else Match.NO


def _is_srdef(file: InputFile) -> bool:
    return detect_rrf_table(file) == "srdef"


def _read_semantic_network(
    files: Sequence[InputFile], options: IngestOptions, report: Report
) -> Iterator[Tables]:
    for file in files:
        if detect_rrf_table(file) not in _TABLES:
            raise file.error("it is not SRDEF, SRSTR, SRSTRE1 or SRSTRE2", "Check the file and its --format.")
    batches = [
        rows for file in filter(_is_srdef, files) for rows in read_rrf_rows(file, _SRDEF_COLUMNS, report)
    ]
    if not batches:
        raise files[0].error("its ids and names are defined in SRDEF", "Pass both files, or their directory.")
    definitions = pl.concat(batches)
    types, relations = definitions.filter(record_type="STY"), definitions.filter(record_type="RL")
    name, inverse = pl.col("name"), pl.col("inverse")
    yield Tables(
        entities=types.lazy().select("description", id="STY:" + pl.col("UI"), label=name),
        relations=relations.lazy().select(
            id=name,
            inverse=pl.when(inverse != name).then(inverse),
            symmetric=inverse == name,
            transitive=name == "isa",
            acyclic=name == "isa",
        ),
    )
    link_files = [file for file in files if not _is_srdef(file)]
    if links := [rows for file in link_files for rows in _read_links(file, types, relations, report)]:
        yield Tables(facts=_build_facts(pl.concat(links), relations.filter(inverse == name)["name"]))


def _read_links(
    file: InputFile, types: pl.DataFrame, relations: pl.DataFrame, report: Report
) -> Iterator[pl.DataFrame]:
    """Yield `file`'s links between semantic types, resolved with SRDEF's `types` and `relations`."""
    key = "UI" if detect_rrf_table(file) == "srstre1" else "name"
    type_ids = dict(zip(types[key], "STY:" + types["UI"], strict=True))
    relation_names = dict(zip(relations[key], relations["name"], strict=True))
    mappings = {"head": type_ids, "relation": relation_names, "tail": type_ids}
    for rows in read_rrf_rows(file, _LINK_COLUMNS, report):
        require_values(file, rows, "relation")
        rows = filter_rows(
            rows, pl.col("tail").is_not_null(), report, "rows that mark the top of a hierarchy"
        )
        rows = filter_rows(
            rows, ~pl.col("head").is_in(list(relation_names)), report, "links between relations"
        )
        for column, mapping in mappings.items():
            is_undefined = ~pl.col(column).is_in(list(mapping))
            problem = f"SRDEF does not define {{{column}!r}}"
            reject_rows(file, rows, is_undefined, problem, "Use files from the same release.")
        resolved = (pl.col(column).replace(mapping) for column, mapping in mappings.items())
        yield rows.select(*resolved, is_blocked=pl.col("status").eq_missing("B"))


def _build_facts(links: pl.DataFrame, symmetric_relations: pl.Series) -> pl.LazyFrame:
    """Deduplicate `links`. A blocked link, which would be inherited but does not hold, counts against."""
    is_reversed = pl.col("relation").is_in(symmetric_relations.implode()) & (pl.col("head") > pl.col("tail"))
    ordered = links.lazy().with_columns(
        head=pl.when(is_reversed).then("tail").otherwise("head"),
        tail=pl.when(is_reversed).then("head").otherwise("tail"),
    )
    return ordered.unique().select(*TRIPLE, against=pl.when("is_blocked").then(1.0))


SEMANTIC_NETWORK = Loader(
    "semantic-network",
    "The UMLS Semantic Network: SRDEF with SRSTR, SRSTRE1 or SRSTRE2",
    _detect_semantic_network,
    _read_semantic_network,
    owns_folder=True,
    is_companion=_is_srdef,
)
