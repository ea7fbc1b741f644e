"""Separation of provenance and other editorial metadata from the facts of an RDF source."""

import re

import polars as pl

from kgbf2_loaders.ontologies.axioms import get_term_ids
from kgbf2_loaders.ontologies.triples import O, P, S, TripleStore, drop_blank_nodes, is_blank, is_in

_NOTES = tuple(f"skos:{name}" for name in ("note", "changeNote", "editorialNote", "historyNote", "example"))
_CONTAINER_TYPES = ("skos:ConceptScheme", "skos:Collection", "skos:OrderedCollection")
_PROVENANCE_PREDICATE = re.compile(
    r"""(dc|dcterms):(creator|contributor|publisher|rights|rightsHolder|accessRights|license|source|provenance
            |date\w*|created|modified|issued|available|valid|language|format|conformsTo|hasVersion|isVersionOf
            |replaces|references|isReferencedBy|bibliographicCitation)
        |skos:(topConceptOf|hasTopConcept|member|memberList|note|changeNote|editorialNote|historyNote|example)
        |oboInOwl:(created_by|creation_date|savedBy|hasDate|inSubset|consider)
        |IAO:(0000114|0000116|0000117|0000119|0000231|0000233|0000234|0000412)
        |foaf:(maker|page|homepage|mbox|isPrimaryTopicOf|depiction|img|thumbnail)
        |schema:(author|creator|contributor|editor|publisher|maintainer|license|source|url|image|version
            |date(Created|Modified|Published)|mainEntityOfPage|inDefinedTermSet|hasDefinedTerm)
        |biolink:(provided_by|\w*knowledge_source)
        |prov:.+
        |https?://(www\.)?(purl\.org/(pav|vocab/vann|vocab/changeset)/|creativecommons\.org/ns\#
            |w3\.org/ns/adms\#|w3\.org/2003/06/sw-vocab-status/|rdfs\.org/ns/void\#).+
        |.+[/\#](?i:(created|modified|updated|edited|approved|curated)_?by|last_?editor)""",
    re.VERBOSE,
)


def extract_provenance(triples: TripleStore) -> pl.DataFrame:
    """Consume and return the links that state authorship, dates, sources, notes and scheme membership.

    The same properties are the data of a bibliography or a workflow graph. A property's links from subjects
    other than terms therefore stay in `triples` if the source describes most of their objects.
    """
    predicates = [p for p in triples.get_predicates() if _PROVENANCE_PREDICATE.fullmatch(p)]
    links = triples.take_links(*predicates)
    containers = triples.get_instances(*_CONTAINER_TYPES)
    if links.is_empty() and containers.is_empty():
        return links
    term_ids, notes = get_term_ids(triples), links.filter(P.is_in(_NOTES))["o"]
    is_editorial = is_blank(S) | is_in(S, pl.concat([term_ids, notes, containers]))
    provenance, others = links.filter(is_editorial), links.filter(~is_editorial)
    if len(others):
        described_ids = pl.concat([triples.get_subjects(), links["s"]])
        is_data = is_in(O, described_ids).mean().over("p") >= 0.5
        triples.add_triples(others.filter(is_data))
        provenance = pl.concat([provenance, others.filter(~is_data)])
    if len(containers := containers.filter(~containers.is_in(term_ids.implode()))):
        # Thesauri define their own membership properties, such as PhySH's `inDiscipline`.
        remaining = triples.take_links(*_get_link_predicates(triples))
        is_membership = is_in(S, containers) | is_in(O, containers)
        triples.add_triples(remaining.filter(~is_membership))
        provenance = pl.concat([provenance, remaining.filter(is_membership)])
    return provenance


def drop_provenance_nodes(triples: TripleStore, provenance: pl.DataFrame) -> None:
    """Drop the editors, notes, schemes and collections that are in no link other than `provenance`."""
    nodes = pl.concat([provenance["o"], triples.get_instances(*_CONTAINER_TYPES)]).unique()
    if nodes.is_empty():
        return
    links = drop_blank_nodes(triples.peek_links(*_get_link_predicates(triples)))
    required_ids = pl.concat([get_term_ids(triples), links["s"], links["o"]])
    triples.drop_nodes(
        nodes.filter(~nodes.is_in(required_ids.implode())),
        "statements about editors, notes, schemes and collections",
    )


def _get_link_predicates(triples: TripleStore) -> list[str]:
    """Return the predicates of `triples`, except those that give an entity its types."""
    return [p for p in triples.get_predicates() if p not in ("rdf:type", "skos:inScheme")]
