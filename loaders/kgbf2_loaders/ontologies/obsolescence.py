"""Detection of obsolete terms, which ontologies mark by a flag, a status, a parent class or their label."""

import re
from collections.abc import Sequence

import polars as pl

from kgbf2_loaders.ontologies.axioms import PARENT_PREDICATES, SUBCLASS, get_term_ids
from kgbf2_loaders.ontologies.text_properties import TextProperties
from kgbf2_loaders.ontologies.triples import O, S, TripleStore, is_blank, is_in

REPLACEMENT_PREDICATES = (
    *("IAO:0100001", "oboInOwl:replacedBy", "oboInOwl:replaced_by"),
    *("dcterms:isReplacedBy", "schema:supersededBy"),
)
_FLAG_PREDICATE = re.compile(r"(?i)[/#:](is_?)?(deprecated|obsolete|retired)$")
_STATUS_PREDICATE = re.compile(r"(?i)^NCIT:P310$|[/#:](term_?|concept_?)?status$")
_OBSOLETE_STATUS = r"(?i)(^|[/#:])(deprecated|obsolete|retired|superseded|withdrawn|archaic)([_ ]concept)?$"
_CONTAINER_ID = r"[/#:](Obsolete|Deprecated)(Class|Concept|Term)$"
_CONTAINER_LABEL = r"(?i)^(obsolete|deprecated|retired)[_ ]?(class|concept|term)(es|s)?$"
_LABEL_MARKER = (
    r"^(OBSOLETE|DEPRECATED)\b|(?i:^(obsolete|deprecated)(:|_| - )|[(\[](obsolete|deprecated)[)\]])"
)
_DEFINITION_MARKER = r"^OBSOLETE\b"


def extract_obsolete_ids(triples: TripleStore, properties: TextProperties) -> pl.Series:
    """Consume the flags and the classes that mark terms as obsolete, and return the ids of those terms."""
    labels = triples.peek_literals(*properties.labels).filter(
        O.str.contains("(?i)obsolete|deprecated|retired")
    )
    predicates = triples.get_predicates()
    flags = triples.take_literals(*filter(_FLAG_PREDICATE.search, predicates))
    marked = [
        flags.filter(O.str.contains(r"(?i)^\s*(true|yes|1)\s*$")),
        triples.peek_links(*REPLACEMENT_PREDICATES),
        triples.peek_literals(*REPLACEMENT_PREDICATES).filter(O != ""),
        triples.peek_literals(*properties.definitions).filter(O.str.contains(_DEFINITION_MARKER)),
        labels.filter(O.str.contains(_LABEL_MARKER)),
        _take_obsolete_statuses(triples, list(filter(_STATUS_PREDICATE.search, predicates))),
        _find_detached_terms(triples, labels.filter(O.str.contains("(?i)^obsolete "))),
        _take_container_links(triples, labels.filter(O.str.contains(_CONTAINER_LABEL))["s"]),
    ]
    return pl.concat(rows["s"] for rows in marked).unique()


def _take_obsolete_statuses(triples: TripleStore, predicates: Sequence[str]) -> pl.DataFrame:
    """Consume the triples that give a term an obsolete status. An individual's status is ordinary data."""
    if (statuses := triples.take_values(*predicates)).is_empty():
        return statuses
    is_obsolete = O.str.contains(_OBSOLETE_STATUS) & is_in(S, get_term_ids(triples))
    triples.add_triples(statuses.filter(~is_obsolete))
    return statuses.filter(is_obsolete)


def _find_detached_terms(triples: TripleStore, labels: pl.DataFrame) -> pl.DataFrame:
    """Return the `labels` of terms outside the hierarchy. Inside it, "obsolete currency" is just a name."""
    if labels.is_empty():
        return labels
    hierarchy = triples.peek_links(*PARENT_PREDICATES, "skos:narrower").filter(O != "owl:Thing")
    terms = triples.get_instances("owl:Class", "rdfs:Class", "skos:Concept")
    return labels.filter(is_in(S, terms), ~is_in(S, pl.concat([hierarchy["s"], hierarchy["o"]])))


def _take_container_links(triples: TripleStore, labeled_containers: pl.Series) -> pl.DataFrame:
    """Consume the classes that collect obsolete terms, and return the links from their members."""
    is_container = O.str.contains(_CONTAINER_ID) | is_in(O, labeled_containers)
    members = triples.peek_links(*PARENT_PREDICATES, "rdf:type").filter(is_container, ~is_blank(S))
    # An ontology of linguistics may have the class "obsolete term", below a parent of its own.
    parents = triples.peek_links(SUBCLASS, "skos:broader").filter(is_in(S, labeled_containers))
    members = members.filter(O.str.contains(_CONTAINER_ID) | ~is_in(O, parents.filter(O != "owl:Thing")["s"]))
    if len(containers := members.filter((O != "owl:DeprecatedClass") | (pl.col("p") != "rdf:type"))["o"]):
        # A member that has no other statement stays an entity.
        triples.add_triples(members.with_columns(p=pl.lit("rdf:type"), o=pl.lit("owl:Class")))
        triples.drop_nodes(
            containers.unique(), "links of the class that collects obsolete terms", include_incoming=True
        )
    return members
