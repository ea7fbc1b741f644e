"""The duplicate audit: pairs of terms that share a name or a definition and that no axiom distinguishes."""

import polars as pl

from kgbf2.graph.merge import Graph
from kgbf2.graph.normalization import normalize_duplicate_text
from kgbf2.graph.schema import HIERARCHY_RELATIONS, SAME_AS

_MATCH_TYPES = pl.DataFrame(
    [
        ("label", "label", 0.7, "They have the same label"),
        ("label", "synonym", 0.5, "One's label is the other's synonym"),
        ("synonym", "synonym", 0.25, "They share a synonym"),
        ("definition", "definition", 0.45, "They have the same definition"),
    ],
    ["field", "field_other", "weight", "reason"],
    orient="row",
)
_MIN_SCORE = 0.4
_SIBLING_WEIGHT = 0.15
_DEFINITION_WEIGHT = 0.6
_MIN_REPORTED_DEFINITION_SIMILARITY = 0.4
_MAX_PAIRED_TERMS = 8
"""If more terms share a name or a definition, each is paired only with the first, in linear time."""
_MAX_COUNTED_HOMONYMS = 4
"""One name counts as at most this many homonyms, so that a much repeated label does not mask itself."""
_MIN_DEFINITION_WORDS = 4
_PRIOR_TERM_COUNT = 100
"""Smooths a namespace's fraction of unique names, so that a few duplicates in a small one barely lower it."""
_PAIR = ("head", "tail")


def find_duplicate_terms(graph: Graph) -> pl.DataFrame:
    """Return the likely duplicates in `graph` as rows of `head`, `relation`, `tail`, `score` and `reason`."""
    terms = graph.entities.filter(~pl.col("obsolete"), ~pl.col("text_only")).with_columns(
        name=_tokenize_column("label").list.join(" "),
        prefix=pl.col("id").str.extract("^(.*)[:/#]").fill_null(""),
    )
    pairs = _drop_related_pairs(_find_matching_pairs(terms), graph)
    for side in _PAIR:
        attributes = pl.col("types", "xrefs", "description", "prefix").name.prefix(f"{side}_")
        pairs = pairs.join(terms.select("id", attributes), left_on=side, right_on="id")
    has_same_prefix = pl.col("head_prefix") == pl.col("tail_prefix")
    are_both_typed = pl.all_horizontal(pl.col("head_types", "tail_types").list.len() > 0)
    has_no_common_type = _compute_jaccard(pl.col("head_types"), pl.col("tail_types")) == 0
    pairs = pairs.filter(
        ~(has_same_prefix & are_both_typed & has_no_common_type),
        ~pl.col("head_xrefs").list.contains(pl.col("tail")),
        ~pl.col("tail_xrefs").list.contains(pl.col("head")),
    )

    # In a namespace with many homonyms, such as WordNet, a shared name is weak evidence.
    name_counts = terms.drop_nulls("name").group_by("prefix", "name").len()
    homonym_count = (pl.col("len") - 1).clip(upper_bound=_MAX_COUNTED_HOMONYMS).sum()
    unique_fraction = 1 - homonym_count / (pl.col("len").sum() + _PRIOR_TERM_COUNT)
    namespaces = name_counts.group_by(head_prefix="prefix").agg(name_weight=unique_fraction**4)
    is_name_match = pl.col("field") != "definition"
    similarity = _compute_jaccard(_extract_bigrams("head_description"), _extract_bigrams("tail_description"))
    pairs = (
        pairs.join(namespaces, "head_prefix", "left")
        .join(_find_sibling_pairs(pairs, graph), _PAIR, "left")
        .with_columns(
            pl.col("weight") * pl.when(has_same_prefix & is_name_match).then("name_weight").fill_null(1.0),
            pl.col("are_siblings").fill_null(False),
            definition_similarity=is_name_match * similarity,
        )
    )
    return _score_pairs(pairs)


def _score_pairs(pairs: pl.DataFrame) -> pl.DataFrame:
    """Combine the match weight, definition similarity and sibling flag by noisy-OR, one row per pair."""
    weight, similarity, are_siblings = map(pl.col, ("weight", "definition_similarity", "are_siblings"))
    score = 1 - (1 - weight) * (1 - _DEFINITION_WEIGHT * similarity) * (1 - _SIBLING_WEIGHT * are_siblings)
    has_similar_definitions = similarity >= _MIN_REPORTED_DEFINITION_SIMILARITY
    reason = pl.concat_str(
        "reason",
        pl.when(has_similar_definitions).then(pl.lit("their definitions are alike")),
        pl.when(are_siblings).then(pl.lit("they share a parent")),
        separator=", and ",
        ignore_nulls=True,
    )
    # A definition that many terms share may be boilerplate, so their pairs are reported, but last.
    rank_weight = pl.when(field="definition").then(1 / pl.col("other_term_count").sqrt()).otherwise(1)
    matches = pairs.filter(score >= _MIN_SCORE).select(
        *_PAIR, relation=pl.lit(SAME_AS), score=score * rank_weight, reason=reason + "."
    )
    return matches.sort("score", "reason", descending=True).unique(_PAIR, keep="first")


def _tokenize_column(column: str) -> pl.Expr:
    """Tokenize `column`, ignoring case, punctuation, plurals and British spelling. Null if it has no token.

    The signs of `CD4+` and `CD4-` are tokens.
    """
    tokens = normalize_duplicate_text(pl.col(column)).str.extract_all(r"[\pL\pM\pN]+|[+<>]|-(?:$|\))")
    return pl.when(tokens.list.len() > 0).then(tokens)


def _extract_bigrams(column: str) -> pl.Expr:
    """Return the token bigrams of `column`. Unlike tokens, they tell `left to right` from `right to left`."""
    return _tokenize_column(column).list.eval(pl.element().shift(fill_value="") + " " + pl.element())


def _find_matching_pairs(terms: pl.DataFrame) -> pl.DataFrame:
    """Return one row for each name or definition of two `terms`.

    The columns are `head`, `tail`, `field`, `reason`, `weight` and `other_term_count`, which is one less than
    the number of terms that share the text.
    """
    synonyms = terms.select("id", "synonyms").explode("synonyms").unnest("synonyms").filter(scope="exact")
    names = pl.concat(
        [
            terms.select("id", key="name", field=pl.lit("label")),
            synonyms.select("id", key=_tokenize_column("text").list.join(" "), field=pl.lit("synonym")),
        ]
    ).unique(["id", "key"], keep="first")
    definitions = terms.select("id", key=pl.col("description").str.to_lowercase(), field=pl.lit("definition"))
    definitions = definitions.filter(pl.col("key").str.count_matches(r"\S+") >= _MIN_DEFINITION_WORDS)
    matches = []
    for keys in (names, definitions):
        keys = keys.drop_nulls().with_columns(other_term_count=pl.len().over("key") - 1)
        keys = keys.filter(pl.col("other_term_count") > 0).sort("field", "id")  # Labels sort before synonyms.
        is_paired = (pl.col("other_term_count") < _MAX_PAIRED_TERMS) | pl.col("key").is_first_distinct()
        matches.append(keys.filter(is_paired).join(keys, "key", suffix="_other"))
    # A synonym that many terms have, such as an abbreviation, is ambiguous.
    divisor = pl.when(field_other="synonym").then(pl.col("other_term_count").sqrt()).otherwise(1)
    return (
        pl.concat(matches)
        .filter(pl.col("id") != pl.col("id_other"))
        .join(_MATCH_TYPES, ["field", "field_other"])
        .select(
            "field", "reason", "other_term_count", *_sort_pair("id", "id_other"), pl.col("weight") / divisor
        )
    )


def _drop_related_pairs(pairs: pl.DataFrame, graph: Graph) -> pl.DataFrame:
    """Drop the `pairs` that a fact, a negated mapping or a disjointness axiom connects.

    The author of such a statement knew both terms and kept them separate.
    """
    text_relations = graph.relations.filter("text")["id"].implode()
    related_pairs = [
        graph.facts.filter(~pl.col("relation").is_in(text_relations)).select(_sort_pair(*_PAIR)),
        graph.negatives.filter(relation=SAME_AS).select(_sort_pair(*_PAIR)),
        graph.disjoint.select(_sort_pair("first", "second")),
    ]
    return pairs.join(pl.concat(related_pairs), _PAIR, "anti")


def _find_sibling_pairs(pairs: pl.DataFrame, graph: Graph) -> pl.DataFrame:
    parents = graph.facts.filter(pl.col("relation").is_in(HIERARCHY_RELATIONS)).select("head", parent="tail")
    with_head_parent = pairs.select(_PAIR).join(parents, "head")
    with_common_parent = with_head_parent.join(parents.rename({"head": "tail"}), ["tail", "parent"])
    return with_common_parent.select(_PAIR).unique().with_columns(are_siblings=True)


def _sort_pair(*columns: str) -> list[pl.Expr]:
    """Return the smaller id of the two `columns` as `head` and the larger as `tail`."""
    return [pl.min_horizontal(columns).alias("head"), pl.max_horizontal(columns).alias("tail")]


def _compute_jaccard(first: pl.Expr, second: pl.Expr) -> pl.Expr:
    """Return the Jaccard similarity of two list columns, or 0 where a list is null."""
    intersection, union = first.list.set_intersection(second), first.list.set_union(second)
    return (intersection.list.len() / union.list.len().clip(lower_bound=1)).fill_null(0.0)
