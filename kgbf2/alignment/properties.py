"""Exact matches between the properties of two vocabularies, from their names and from their facts."""

import numpy as np
import polars as pl

from kgbf2.alignment.anchors import get_partners
from kgbf2.alignment.candidates import PAIR
from kgbf2.alignment.matcher import TermMatcher
from kgbf2.alignment.vocabularies import (
    ALL_MAPPING_RELATIONS,
    BUILT_IN_ID_PATTERN,
    SOURCE,
    TARGET,
    AlignmentTask,
    TermSet,
)
from kgbf2.curation.patches.justifications import COMPOSITE_MATCHING
from kgbf2.curation.patches.ontologies import NAMESPACE
from kgbf2.graph.combine import to_exact_synonyms
from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import ENTITIES, FACTS, HIERARCHY_RELATIONS, RELATIONS, SAME_AS, Tables
from kgbf2.graph.vocabulary import BoolArray, IndexArray, find_indices

_PRIOR_COUNT = 3
_CONFLICT_FACTOR = 0.4
_ID = pl.col("id")


def build_property_task(task: AlignmentTask) -> AlignmentTask | None:
    """Return a task whose terms are the relations that only one side of `task` has, or None if one has none.

    A side has the relations of its facts and those in the namespaces of its terms.
    """
    relations = task.graph.relations.remove(
        pl.col("text")
        | _ID.is_in([*HIERARCHY_RELATIONS, *ALL_MAPPING_RELATIONS])
        | _ID.str.contains(BUILT_IN_ID_PATTERN)
    )
    facts, id_sets = task.internal_facts, []
    for side in (SOURCE, TARGET):
        namespaces = task.terms.filter(side=side).select(NAMESPACE.unique()).to_series().implode()
        used_ids = facts["relation"].filter(task.sides[facts["head"].to_numpy()] == side).unique().implode()
        id_sets.append(
            set(
                relations.filter(_ID.is_in(used_ids) | ((NAMESPACE != "") & NAMESPACE.is_in(namespaces)))[
                    "id"
                ]
            )
        )
    source_ids, target_ids = id_sets[0] - id_sets[1], id_sets[1] - id_sets[0]
    if not (source_ids and target_ids):
        return None
    ids = list(source_ids | target_ids)
    name = pl.coalesce("label", _ID.str.replace(r"^.*[:/#](.)", "$1"))
    without_verb = name.str.replace(r"^(?:has|is)(?:[ _]|(\p{Lu}))", "$1")
    entities = relations.filter(_ID.is_in(ids)).select(
        "id", label=name, synonyms=to_exact_synonyms(pl.concat_list(without_verb))
    )
    statements = task.graph.statements.filter(pl.all_horizontal(pl.col("head", "tail").is_in(ids)))
    tables = Tables(
        entities=ENTITIES.conform_frame(entities.lazy()),
        relations=RELATIONS.from_columns(id=statements["relation"].unique()),
        facts=FACTS.conform_frame(statements.drop("sources").lazy()),
    )
    source, target = (TermSet("", pl.Series(list(side_ids))) for side_ids in (source_ids, target_ids))
    return AlignmentTask.from_vocabularies(Graph.from_sources({"": tables}), source, target)


def score_properties(
    property_task: AlignmentTask, task: AlignmentTask, matches: pl.DataFrame
) -> pl.DataFrame:
    """Return candidates of `property_task` with a `probability`, given the exact `matches` of `task`."""
    matcher = TermMatcher(property_task)
    partners = get_partners(matches, len(task.terms))
    rows = matcher.score_candidates().select(*PAIR, "probability", "justification")
    rows = rows.join(_compare_facts(property_task, task, partners), PAIR, "full", coalesce=True)
    rows = rows.join(property_task.known_mappings, PAIR, "anti").sort(PAIR)
    for end in PAIR:
        rows = rows.join(matcher.seeds, end, "anti", maintain_order="left")
    name_probability, fact_probability = (pl.col(name).fill_null(0) for name in ("probability", "agreement"))
    factors = np.where(_have_crossed_classes(rows, property_task, task, partners), _CONFLICT_FACTOR, 1)
    return rows.select(
        *PAIR,
        pl.col("justification").fill_null(COMPOSITE_MATCHING),
        probability=(1 - (1 - name_probability) * (1 - fact_probability)) * factors,
        relation=pl.lit(SAME_AS),
    )


def _compare_facts(property_task: AlignmentTask, task: AlignmentTask, partners: IndexArray) -> pl.DataFrame:
    """Return the `agreement` of each pair of properties: the overlap of their facts between matched terms."""
    facts = task.facts.with_columns(property=find_indices(task.facts["relation"], property_task.terms["id"]))
    heads, tails = (facts[end].to_numpy() for end in ("head", "tail"))
    is_comparable = (partners[heads] >= 0) & (partners[tails] >= 0) & (task.sides[heads] == task.sides[tails])
    facts = facts.select(
        "property",
        head=np.minimum(heads, partners[heads]),
        tail=np.minimum(tails, partners[tails]),
        side=task.sides[heads],
    ).filter(is_comparable, pl.col("property") >= 0)
    facts = facts.with_columns(count=pl.len().over("property"))
    pairs = facts.filter(side=SOURCE).join(facts.filter(side=TARGET), ["head", "tail"])
    size = pl.max_horizontal("count", "count_right").first()
    return pairs.group_by(source="property", target="property_right").agg(
        agreement=pl.len() / (size + _PRIOR_COUNT)
    )


def _have_crossed_classes(
    pairs: pl.DataFrame, property_task: AlignmentTask, task: AlignmentTask, partners: IndexArray
) -> BoolArray:
    """Return whether the domain of one property of each pair matches the other's range, and not its domain.

    Such properties are inverses, as are many with similar names.
    """
    relations = property_task.terms.select("id").join(
        task.graph.relations, "id", "left", maintain_order="left"
    )
    domains, ranges = (
        find_indices(relations[name].list.first(), task.terms["id"]) for name in ("domain", "range")
    )
    sources, targets = (pairs[end].to_numpy() for end in PAIR)
    mapped_domains, mapped_ranges = (
        np.append(partners, -1)[classes[sources]] for classes in (domains, ranges)
    )
    is_crossed = ((mapped_domains >= 0) & (mapped_domains == ranges[targets])) | (
        (mapped_ranges >= 0) & (mapped_ranges == domains[targets])
    )
    return np.asarray(
        is_crossed & (domains[targets] != ranges[targets]) & (domains[sources] != ranges[sources])
    )
