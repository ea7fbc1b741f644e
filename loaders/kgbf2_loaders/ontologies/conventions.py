"""Detects the conventions of an ontology that a patch must follow: its language tag and its declarations."""

from collections.abc import Sequence

import polars as pl

from kgbf2_loaders.languages import LANGUAGE_RANK, rank_languages
from kgbf2_loaders.ontologies.triples import LANGUAGE, O, S, TripleStore, is_in

_NAMED_INDIVIDUAL = "owl:NamedIndividual"
_MIN_LANGUAGE_FRACTION = 0.1
"""A language with fewer labels than this fraction of the most frequent one's belongs to imported terms."""


def find_label_language(labels: pl.DataFrame, languages: Sequence[str]) -> str | None:
    """Return the tag of `labels` that `languages` ranks best, or None if most labels have no tag."""
    counts, count = labels.group_by("language").len(), pl.col("len")
    tags = counts.filter(LANGUAGE != "", count >= _MIN_LANGUAGE_FRACTION * count.max())
    if tags.is_empty() or counts.sort(count, LANGUAGE)["language"][-1] == "":
        return None
    ranked = rank_languages(tags, languages).sort(
        LANGUAGE_RANK, count, LANGUAGE, descending=[False, True, False]
    )
    return str(ranked["language"][0])


def are_all_declared(triples: TripleStore, labels: pl.DataFrame) -> bool:
    """Return whether every subject of `labels` is declared as an OWL class or individual."""
    declared_ids = triples.get_instances("owl:Class", _NAMED_INDIVIDUAL)
    return len(labels) > 0 and labels["s"].is_in(declared_ids.implode()).all()


def find_declared_roots(triples: TripleStore) -> pl.Series:
    """Return the top concepts, the root terms in the ontology's header, and the children of `owl:Thing`."""
    return pl.concat(
        [
            triples.peek_links("skos:topConceptOf")["s"],
            triples.peek_links("skos:hasTopConcept", "IAO:0000700")["o"],
            triples.peek_links("rdfs:subClassOf").filter(o="owl:Thing")["s"],
        ]
    )


def find_conflicting_labels(labels: pl.DataFrame) -> dict[str, list[str]]:
    """Map each subject that has several `labels` of one property and one language to those labels."""
    labels = labels.filter(S.is_duplicated()).unique()
    conflicts = labels.filter(pl.len().over("s", "p", "language") > 1)
    return dict(conflicts.group_by("s").agg(O.unique().sort()).iter_rows())


def find_classless_individuals(triples: TripleStore, instance_facts: pl.DataFrame) -> pl.Series:
    """Return the declared individuals that neither `instance_facts` nor another declaration identifies."""
    individuals = triples.get_instances(_NAMED_INDIVIDUAL)
    other_ids = pl.concat([instance_facts["head"], triples.get_instances("owl:Class", "skos:Concept")])
    return individuals.filter(~individuals.is_in(other_ids.implode()))


def add_individual_type(entities: pl.DataFrame, ids: pl.Series) -> pl.DataFrame:
    """Add `owl:NamedIndividual` to the `types` of the `entities` in `ids`."""
    if ids.is_empty():
        return entities
    extended = pl.col("types").fill_null([]).list.concat(pl.lit(_NAMED_INDIVIDUAL))
    return entities.with_columns(types=pl.when(is_in(pl.col("id"), ids)).then(extended).otherwise("types"))
