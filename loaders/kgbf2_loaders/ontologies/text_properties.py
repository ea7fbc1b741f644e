"""The RDF properties that hold the labels, synonyms and definitions of terms."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from kgbf2.graph.curies import normalize_entity_ids
from kgbf2.reading.loader import IngestOptions
from kgbf2_loaders.ontologies.axioms import get_term_ids
from kgbf2_loaders.ontologies.triples import (
    LANGUAGE,
    O,
    P,
    S,
    TripleStore,
    drop_blank_nodes,
    extract_local_name,
    is_blank,
    is_in,
    join_bounded,
    to_triple,
)

_EFO, _FMA = "http://www.ebi.ac.uk/efo/", "http://purl.org/sig/ont/fma/"
_LABELS = (
    *("skos:prefLabel", "rdfs:label", "NCIT:P108", f"{_FMA}preferred_name"),
    *("schema:name", "foaf:name", "biolink:name", "dcterms:title", "dc:title"),
)
_DEFINITIONS = (
    *("IAO:0000115", "skos:definition", "oboInOwl:hasDefinition", "NCIT:P97", "NCIT:DEFINITION", "NCIT:P325"),
    *(f"{_EFO}definition", f"{_FMA}definition", "prov:definition", "IAO:0000600"),
    *("schema:description", "biolink:description", "dcterms:description", "dc:description"),
    *("skos:scopeNote", "rdfs:comment"),
)
_EXACT_SYNONYMS = (
    *("skos:altLabel", "schema:alternateName", "dcterms:alternative", "biolink:synonym", "IAO:0000118"),
    *("NCIT:P90", f"{_EFO}alternative_term", f"{_FMA}synonym"),
)
_SYNONYM_SCOPES = {
    **{f"oboInOwl:has{scope.title()}Synonym": scope for scope in ("exact", "broad", "narrow", "related")},
    **dict.fromkeys(_EXACT_SYNONYMS, "exact"),
    **dict.fromkeys(("skos:hiddenLabel", "oboInOwl:hasSynonym"), "related"),
}
_SKOS_XL_LABELS = {f"skosxl:{name}": f"skos:{name}" for name in ("prefLabel", "altLabel", "hiddenLabel")}
_XREF = "oboInOwl:hasDbXref"
_RESOURCE_TEXTS = ("skosxl:literalForm", "rdf:value", "skos:prefLabel", "rdfs:label")
"""The properties that hold the text of a resource-valued annotation, in order of preference."""


@dataclass(frozen=True)
class TextProperties:
    """The predicates of each kind of text. `labels` and `definitions` are in order of preference."""

    labels: Sequence[str]
    definitions: Sequence[str]
    synonym_scopes: Mapping[str, str]


def resolve_text_properties(triples: TripleStore, options: IngestOptions) -> TextProperties:
    """Return the properties that `options` names, then the built-in ones, each with its subproperties."""
    labels, definitions, synonyms = (
        _match_predicates(triples, names)
        for names in (options.label_properties, options.definition_properties, options.synonym_properties)
    )
    requested = {*labels, *definitions, *synonyms}
    labels += [predicate for predicate in _LABELS if predicate not in requested]
    definitions += [predicate for predicate in _DEFINITIONS if predicate not in requested]
    scopes = {p: scope for p, scope in _SYNONYM_SCOPES.items() if p not in requested}
    scopes |= {predicate: _SYNONYM_SCOPES.get(predicate, "exact") for predicate in synonyms}

    children: dict[str, list[str]] = defaultdict(list)
    hierarchy = drop_blank_nodes(triples.peek_links("rdfs:subPropertyOf", "owl:equivalentProperty"))
    for child, predicate, parent, _ in sorted(hierarchy.rows()):
        children[parent].append(child)
        if predicate == "owl:equivalentProperty":
            children[child].append(parent)
    assigned = {*labels, *definitions, *scopes}

    def add_subproperties(predicates: Iterable[str]) -> list[str]:
        """Follow each of `predicates` with its descendants that have no role yet, nearest first."""
        expanded = []
        for predicate in dict.fromkeys(predicates):
            queue = [predicate]
            for parent in queue:
                unassigned = [child for child in dict.fromkeys(children[parent]) if child not in assigned]
                assigned.update(unassigned)
                queue += unassigned
            expanded += queue
        return expanded

    # Synonyms come first, because a synonym property is often also declared a subproperty of `rdfs:label`.
    scopes = {child: scope for parent, scope in scopes.items() for child in add_subproperties([parent])}
    return TextProperties(add_subproperties(labels), add_subproperties(definitions), scopes)


def _match_predicates(triples: TripleStore, names: Sequence[str]) -> list[str]:
    """Return the predicates that `names` denote, each as an IRI, a CURIE or a local name.

    The prefixes that a file declares are not kept, so any other CURIE matches by its local name.
    """
    if not names:
        return []
    predicates = pl.DataFrame({"p": triples.get_predicates()}, {"p": pl.String})
    predicates = predicates.with_columns(local_name=extract_local_name(P))
    triples.report.property_names.update(predicates["p"], predicates["local_name"].drop_nulls())
    matches = []
    for name, id in zip(names, normalize_entity_ids(pl.Series(list(names))), strict=True):
        rows = predicates.filter(p=id)
        if rows.is_empty() and "/" not in name:
            rows = predicates.filter(local_name=name.rpartition(":")[2])
        if len(rows):
            triples.report.property_names.add(name)
        matches += rows["p"].to_list()
    return matches


def unwrap_text_resources(triples: TripleStore, properties: TextProperties) -> None:
    """Replace each annotation whose value is a resource with that resource's text, and drop the resource.

    SKOS-XL labels, SKOS notes with an `rdf:value`, and the synonyms, definitions and xrefs of the 2007
    OBO-to-OWL mapping have this form. A resource that is itself a term is kept.
    """
    links = triples.take_links(
        *properties.labels, *properties.definitions, *properties.synonym_scopes, *_SKOS_XL_LABELS
    )
    if len(xrefs := triples.peek_links(_XREF)):
        # Any other IRI is the cross-reference itself.
        is_wrapper = (
            is_blank(O) | O.str.contains("#genid") | is_in(O, triples.get_instances("oboInOwl:DbXref"))
        )
        triples.take_links(_XREF)
        triples.add_triples(xrefs.filter(~is_wrapper))
        links = pl.concat([links, xrefs.filter(is_wrapper)])
    resources = triples.peek_literals("skosxl:literalForm")["s"]
    if len(links):
        preference = P.cast(pl.Enum(_RESOURCE_TEXTS)).to_physical()
        texts = triples.peek_literals(*_RESOURCE_TEXTS).filter(is_in(S, links["o"]))
        texts = texts.filter(preference == preference.min().over("s")).select(O, LANGUAGE, resource=S)
        unwrapped = join_bounded(links.select(S, P, resource=O), texts, "resource")
        triples.add_triples(unwrapped.select(to_triple(S, P.replace(_SKOS_XL_LABELS), O, LANGUAGE)))
        triples.report.skip(
            "labels, synonyms and definitions that are links to a resource with no text",
            len(links.filter(~is_in(O, texts["resource"]))),
        )
        resources = pl.concat(
            [resources, texts.filter(~is_in(pl.col("resource"), get_term_ids(triples)))["resource"]]
        )
    triples.drop_nodes(resources, "statements about resources that only hold a label, synonym or definition")
