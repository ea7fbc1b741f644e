"""The pipeline that converts RDF triples to the graph's tables."""

import re
from collections.abc import Iterator, Sequence

import polars as pl

from kgbf2.graph.curies import OBO
from kgbf2.graph.schema import FACTS, Tables
from kgbf2.reading.loader import IngestOptions, Report
from kgbf2_loaders.ontologies import axioms, conventions, logic, terms, vocabularies
from kgbf2_loaders.ontologies.obsolescence import extract_obsolete_ids
from kgbf2_loaders.ontologies.provenance import drop_provenance_nodes, extract_provenance
from kgbf2_loaders.ontologies.text_properties import resolve_text_properties, unwrap_text_resources
from kgbf2_loaders.ontologies.triples import (
    IS_LINK,
    O,
    P,
    S,
    TripleStore,
    drop_blank_nodes,
    extract_local_name,
    is_blank,
    is_in,
)

# Annotation properties with these prefixes are editorial metadata, even between two of the ontology's terms.
_METADATA_PREDICATE = r"^(oboInOwl|IAO|OMO|dc|dcterms|rdfs|foaf|obo):"
_LOGIC_PREFIXES = ("owl:", "rdf:", "http://www.w3.org/2003/11/swrl#")


def convert_triples(
    file_triples: Sequence[pl.DataFrame], options: IngestOptions, report: Report
) -> Iterator[Tables]:
    """Convert `file_triples`, one triple table per file of a source, to the graph's tables.

    Each rule consumes the triples that it handles, so the order of the rules matters.
    """
    frames = (_rename_blank_nodes(frame, index) for index, frame in enumerate(file_triples))
    triples = TripleStore(pl.concat(frames), report)
    logical_axioms = logic.extract_logical_axioms(triples)
    text_properties = resolve_text_properties(triples, options)
    report.root_ids.update(conventions.find_declared_roots(triples))
    _read_header(triples)
    negated_triples = axioms.unwrap_reified_statements(triples)
    vocabularies.unwrap_mesh(triples)
    vocabularies.unwrap_bioportal(triples)
    yield from vocabularies.extract_predications(triples)
    yield from vocabularies.extract_ontolex_wordnet(triples, options.languages)
    negative_facts = axioms.extract_negative_facts(triples, negated_triples)

    annotation_properties = triples.get_instances("owl:AnnotationProperty")
    properties = terms.extract_properties(triples, text_properties, options.languages)
    unwrap_text_resources(triples, text_properties)
    terms.drop_merged_ids(triples, text_properties)
    obsolete_ids = extract_obsolete_ids(triples, text_properties)
    provenance_facts = _convert_provenance(triples, options)
    facts, disjoint = axioms.extract_class_axioms(triples)
    instance_facts = terms.extract_instance_facts(triples, facts)
    facts = pl.concat([facts, instance_facts])
    labels = triples.peek_literals(*text_properties.labels).filter(~is_blank(S))
    report.language = conventions.find_label_language(labels, options.languages)
    report.conflicting_labels.update(conventions.find_conflicting_labels(labels))
    report.declares_classes = conventions.are_all_declared(triples, labels)
    classless_individuals = conventions.find_classless_individuals(triples, instance_facts)
    entities = terms.extract_entities(triples, text_properties, options.languages, obsolete_ids)
    entities = conventions.add_individual_type(entities, classless_individuals)
    current_ids = entities.filter(pl.col("label").is_not_null(), ~pl.col("obsolete"))["id"]
    other_facts, mentioned_ids = _extract_remaining_facts(triples, annotation_properties, current_ids)

    facts = pl.concat(
        [
            FACTS.conform_frame(frame.lazy())
            for frame in (facts, other_facts, negative_facts, provenance_facts)
        ]
    ).collect()
    linked_ids = pl.concat([facts["head"], facts["tail"], mentioned_ids]).unique()
    entities = terms.drop_external_declarations(entities, linked_ids, report)
    yield Tables(
        entities=terms.build_entity_table(entities, linked_ids),
        relations=terms.build_relation_table(properties, facts["relation"].unique()),
        facts=facts.lazy(),
        disjoint=disjoint.lazy(),
        axioms=logical_axioms.lazy(),
    )


def _rename_blank_nodes(rows: pl.DataFrame, file_index: int) -> pl.DataFrame:
    """Append `file_index` to blank node labels, because two files may use one label for different nodes."""
    if file_index == 0:
        return rows
    return rows.with_columns(
        pl.when(is_blank(S)).then(S + f" {file_index}").otherwise(S),
        pl.when(is_blank(O) & IS_LINK).then(O + f" {file_index}").otherwise(O),
    )


def _read_header(triples: TripleStore) -> None:
    """Consume the ontology header. Report its imports, and its IRI as the source's name."""
    imports = triples.take_links("owl:imports")["o"].unique().sort()
    triples.report.imports += imports.to_list()
    for iri in imports:
        triples.report.skip(f"imports, which are never followed ({iri})")
    ontologies = triples.get_instances("owl:Ontology").unique()
    declared_iris = [iri for iri in ontologies if "://" in iri and iri not in imports]
    for name in ontologies:
        if "://" in name:
            # Each format of an OBO Foundry release has its own suffix, or none.
            source_name = (
                re.sub(r"(\.(obo|json|owl))*$", ".owl", name, count=1) if name.startswith(OBO) else name
            )
            triples.report.all_declared_names.add(source_name)
            if declared_iris == [name]:
                triples.report.declared_name = source_name
    triples.drop_nodes(ontologies, "statements about the ontology itself", include_incoming=True)


def _convert_provenance(triples: TripleStore, options: IngestOptions) -> pl.DataFrame:
    """Consume the provenance links. Return them as facts if `options.keep_provenance`, else no facts."""
    links = extract_provenance(triples)
    if options.keep_provenance:
        named_links = drop_blank_nodes(links)
        triples.report.skip("links to or from blank nodes", len(links) - len(named_links))
    else:
        named_links = links.clear()
        _report_skipped(triples.report, "provenance links, which --keep-provenance makes facts", links)
        drop_provenance_nodes(triples, links)
    return named_links.select(head=S, relation=P, tail=O)


def _extract_remaining_facts(
    triples: TripleStore, annotation_properties: pl.Series, current_ids: pl.Series
) -> tuple[pl.DataFrame, pl.Series]:
    """Consume all remaining triples. Return the facts, and the named nodes of the triples that give none.

    An annotation gives a fact only between two of `current_ids`, the labeled terms that are not obsolete.
    """
    report, predicates = triples.report, triples.get_predicates()
    literals = triples.take_literals(*predicates)
    _report_skipped(report, "literal values that are no label, synonym or definition", literals)
    constructs = triples.take_links(
        *(p for p in predicates if p.startswith(_LOGIC_PREFIXES) and p != "owl:sameAs")
    )
    _report_skipped(report, "triples of OWL and RDF constructs that make no edge", constructs)

    annotations = triples.take_links(*annotation_properties, "rdfs:seeAlso", "rdfs:isDefinedBy")
    joins_terms = is_in(S, current_ids) & is_in(O, current_ids) & ~P.str.contains(_METADATA_PREDICATE)
    _report_skipped(report, "annotations that join no two current terms", annotations.filter(~joins_terms))
    links = pl.concat([triples.take_links(*predicates), annotations.filter(joins_terms)])
    facts, blank_links = drop_blank_nodes(links), links.filter(is_blank(S) | is_blank(O))
    report.skip("links to or from blank nodes", len(blank_links))
    nodes = pl.concat([literals["s"], constructs["s"], blank_links["s"], blank_links["o"]]).to_frame("s")
    return facts.select(head=S, relation=P, tail=O), nodes.filter(~is_blank(S), S != "rdf:nil")["s"]


def _report_skipped(report: Report, reason: str, rows: pl.DataFrame) -> None:
    """Count `rows` as skipped for `reason`, and list their three most frequent predicates."""
    if len(rows):
        counts = rows.group_by("p").len().sort("len", "p", descending=[True, False])
        names = counts.head(3).select(extract_local_name(P).fill_null(P)).to_series().to_list()
        report.skip(f"{reason} ({', '.join(names)}{', ...' if len(counts) > 3 else ''})", len(rows))
