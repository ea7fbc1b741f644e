"""Parents, children and whole positions for terms that the graph lacks."""

import polars as pl

from kgbf2.errors import InputError, ModelError, UsageError
from kgbf2.evaluation.datasets import TripleFile
from kgbf2.graph.curies import normalize_entity_ids
from kgbf2.graph.lookup import NameResolver
from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import ENTITIES, HIERARCHY_RELATIONS, TRIPLE
from kgbf2.inference.prediction import PredictionRequest, predict_links
from kgbf2.inference.predictor import Predictor
from kgbf2.models.metadata import ModelMetadata, to_metadata_rows
from kgbf2.reading.input import InputFile
from kgbf2.reading.triples import read_columns
from kgbf2.reranking.bundle import ModelBundle

_PLACEHOLDER_ID = "(new term)"
_MIN_POSITION_CANDIDATES = 20
"""At least this many parents and children of each term are combined into positions."""


def place_terms(
    bundle: ModelBundle,
    graph: Graph,
    file: InputFile,
    links: InputFile | None,
    relation: str | None,
    top: int,
    *,
    children: bool = False,
    positions: bool = False,
) -> pl.DataFrame:
    """Predict links or `positions` for the new terms in `file`, given their facts in the file `links`."""
    rows = read_columns(file, ["id", "label", "description"], required=1)
    rows = rows.with_columns(id=normalize_entity_ids(rows["id"]))
    problems = {
        "is a duplicate": ~rows["id"].is_first_distinct(),
        "belongs to an obsolete term": rows["id"].is_in(graph.entities.filter("obsolete")["id"].implode()),
    }
    for problem, is_invalid in problems.items():
        if is_invalid.any():
            term_id, line = rows.filter(is_invalid).select("id", "line").row(0)
            raise InputError(file, f"the id {term_id!r} {problem}", "Give each new term a unique id.", line)
    terms, known_links = to_metadata_rows(rows.drop("line")), None
    if links:
        entities = pl.concat([ModelMetadata.from_graph(graph).entities, terms])
        link_file = TripleFile.read(links, NameResolver(entities, bundle.model.catalogue.relations))
        if link_file.is_unseen.any():
            raise link_file.build_unknown_name_error()
        known_links = link_file.rows.filter(pl.col("truth").fill_null(True)).select(TRIPLE)
    predictor = Predictor(bundle, graph, terms, known_links)
    return _predict_placements(predictor, terms["id"], relation, top, children=children, positions=positions)


def place_term(
    bundle: ModelBundle,
    graph: Graph,
    label: str,
    description: str | None,
    relation: str | None,
    top: int,
    *,
    children: bool = False,
    positions: bool = False,
) -> pl.DataFrame:
    """Like `place_terms`, for one new term that has no id yet. The result lacks the column of its id."""
    if not label.strip():
        raise UsageError(f"A new term needs a label, got {label!r}.")
    entity = ENTITIES.from_columns(id=[_PLACEHOLDER_ID], label=[label], description=[description or None])
    term = to_metadata_rows(entity.collect())
    predictor = Predictor(bundle, graph, term)
    rows = _predict_placements(predictor, term["id"], relation, top, children=children, positions=positions)
    return rows.drop("term" if positions else "tail" if children else "head")


def _predict_placements(
    predictor: Predictor, ids: pl.Series, relation: str | None, top: int, *, children: bool, positions: bool
) -> pl.DataFrame:
    """Predict `relation` for `ids`: by default the hierarchy's or, if there is no hierarchy, any relation."""
    if children and positions:
        raise UsageError("Give --children or --positions, not both.")
    relation_names = predictor.lookup.relation_names
    relation = relation or next((name for name in HIERARCHY_RELATIONS if name in relation_names), None)
    request = PredictionRequest(relation=relation, top=top)
    if not (children or positions):
        return predict_links(predictor, request, heads=ids).rows
    if relation is None:
        raise UsageError(
            f"The graph has no hierarchy relation ({', '.join(HIERARCHY_RELATIONS)}). "
            "Give the relation from a child to its parent with --relation."
        )
    if children:
        return predict_links(predictor, request, tails=ids).rows
    return _predict_positions(predictor, ids, predictor.lookup.resolve_relation(relation), top)


def _predict_positions(predictor: Predictor, ids: pl.Series, relation: str, top: int) -> pl.DataFrame:
    """Return the `top` positions of each of `ids`: a parent, and a descendant of it as the child, or none.

    The score is the product of the two links' probabilities. Without a child, the second factor is the
    probability that none of the parent's descendants is one.
    """
    if predictor.bundle.card.calibration is None:
        raise ModelError(
            f"--positions needs probabilities, which the model {predictor.bundle.card.name} lacks. "
            "Use --children, or train with --rerank."
        )
    request = PredictionRequest(relation=relation, top=max(top, _MIN_POSITION_CANDIDATES))

    def select_links(predicted: pl.DataFrame, term_column: str, other_column: str, role: str) -> pl.DataFrame:
        """Return the known links of the terms, with probability 1, and then the `predicted` ones."""
        known = predictor.links.filter(pl.col(term_column).is_in(ids.implode()), relation=relation)
        rows = pl.concat([known.with_columns(probability=1.0), predicted.select(*TRIPLE, "probability")])
        names = {term_column: "term", other_column: role, "probability": f"{role}_probability"}
        return rows.unique(TRIPLE, keep="first", maintain_order=True).drop("relation").rename(names)

    parents = select_links(predict_links(predictor, request, heads=ids).rows, "head", "tail", "parent")
    children = select_links(predict_links(predictor, request, tails=ids).rows, "tail", "head", "child")
    pairs = parents.join(children, "term", maintain_order="left_right")
    paths = pairs.select(head="child", relation=pl.lit(relation), tail="parent")
    reasoner, child_probability = predictor.reasoner, pl.col("child_probability")
    pairs = pairs.filter(reasoner.has_path(reasoner.vocabulary.encode_triples(paths)))
    leaf_probability = (1 - child_probability).product()
    leaf_probabilities = pairs.group_by("term", "parent").agg(child_probability=leaf_probability)
    leaves = parents.join(leaf_probabilities, ["term", "parent"], "left", maintain_order="left")
    rows = pl.concat([pairs, leaves.with_columns(child_probability.fill_null(1.0))], how="diagonal")
    term_index = pl.col("term").replace_strict(ids, pl.Series(range(len(ids))))
    rows = (
        rows.with_columns(score=pl.col("parent_probability") * child_probability)
        .sort(term_index, "score", descending=[False, True], maintain_order=True)
        .with_columns(relation=pl.lit(relation), rank=pl.int_range(1, pl.len() + 1).over("term"))
        .filter(pl.col("rank") <= top)
    )
    roles = "term", "parent", "child"
    return predictor.add_labels(
        rows.select(*roles, "relation", "parent_probability", "child_probability", "score", "rank"), roles
    )
