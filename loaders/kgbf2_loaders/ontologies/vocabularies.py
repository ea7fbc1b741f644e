"""Rules for specific RDF vocabularies: MeSH, BioPortal's UMLS, SemMedDB annotations and OntoLex.

Each is converted to the same entities and relations as the other formats of the same resource.
"""

import re
from collections.abc import Iterator, Sequence

import polars as pl

from kgbf2.graph.schema import CITED_LABEL_RANK, ENTITIES, EVIDENCE, FACTS, TRIPLE, Tables
from kgbf2_loaders.ontologies.triples import (
    LANGUAGE,
    O,
    P,
    S,
    TripleStore,
    drop_blank_nodes,
    extract_local_name,
    invert_links,
    is_blank,
    is_in,
    join_bounded,
    join_path,
    to_triple,
)
from kgbf2_loaders.wordnet import add_lemmas_and_glosses, build_wordnet_tables

_OHDSI = "http://purl.org/net/ohdsi#"
_SEMMED = "http://purl.org/net/nlprepository/ohdsi-pubmed-semmed-poc#"
_MESH_AUXILIARY_ID = r"^MESH:([MT]\d+|D\d+Q\d+|[A-Z]\d\d(\.\d+)*)$"
"""A concept, a term, a descriptor-qualifier pair or a tree number."""
_MESH_INDEXING_RULES = ("allowableQualifier", "hasQualifier", "useInstead", "indexerConsiderAlso")
_WORDNET_STRUCTURE = (
    "gwa:entry",
    "gwa:synset",
    "gwa:form",
    "gwa:example",
    "gwa:synBehavior",
    "gwa:iliDefinition",
)
"""The `gwa:` predicates that are not relations between concepts."""


def unwrap_mesh(triples: TripleStore) -> None:
    """Rewrite MeSH concepts, terms and tree numbers as a descriptor's synonyms, definition and parents."""
    if not any(predicate.startswith("meshv:") for predicate in triples.get_predicates()):
        return
    preferred_concepts = triples.take_links("meshv:preferredConcept")
    other_concepts = triples.take_links("meshv:concept")
    terms = triples.take_links("meshv:preferredTerm", "meshv:term")
    names = triples.take_literals("meshv:prefLabel", "meshv:altLabel")
    tree_numbers, parents = (
        triples.take_links("meshv:treeNumber"),
        triples.take_links("meshv:parentTreeNumber"),
    )
    exact_names = pl.concat([join_path(preferred_concepts, terms, names), join_path(terms, names)])
    exact_synonyms = exact_names.join(triples.peek_literals("rdfs:label"), ["s", "o"], "anti")
    mappings = triples.take_links("meshv:mappedTo", "meshv:preferredMappedTo", "meshv:pharmacologicalAction")
    inactive = triples.take_literals("meshv:active").filter(O.is_in(["false", "0"]))
    scope_notes = join_path(preferred_concepts, triples.take_literals("meshv:scopeNote"))
    broader = join_path(tree_numbers, parents, invert_links(tree_numbers))
    triples.take_links("meshv:hasDescriptor")
    triples.add_triples(
        exact_synonyms.select(to_triple(S, "oboInOwl:hasExactSynonym", O, LANGUAGE)),
        join_path(other_concepts, terms, names).select(
            to_triple(S, "oboInOwl:hasRelatedSynonym", O, LANGUAGE)
        ),
        scope_notes.select(to_triple(S, "skos:definition", O, LANGUAGE)),
        triples.take_literals("meshv:note").select(to_triple(S, "rdfs:comment", O, LANGUAGE)),
        broader.select(to_triple(S, "meshv:broaderDescriptor", O)),
        mappings.with_columns(O.str.replace(r"^(MESH:D\d+)Q\d+$", "$1")),
        inactive.select(to_triple(S, "owl:deprecated", pl.lit("true"), LANGUAGE)),
    )
    indexing_rules = triples.take_links(*(f"meshv:{name}" for name in _MESH_INDEXING_RULES))
    triples.report.skip("MeSH indexing rules, such as allowable qualifiers", len(indexing_rules))
    subjects = triples.get_subjects()
    triples.drop_nodes(
        subjects.filter(subjects.str.contains(_MESH_AUXILIARY_ID)),
        "other triples about MeSH's concepts, terms, tree numbers and qualifier pairs",
    )


def unwrap_bioportal(triples: TripleStore) -> None:
    """Rewrite the Turtle that umls2rdf generates from a UMLS vocabulary."""
    if "umls2rdf:cui" not in triples:
        return
    is_mesh_link = S.str.starts_with("MESH:") & O.str.starts_with("MESH:")
    triples.take_literals("umls2rdf:tui")  # Redundant with hasSTY.
    rela_predicates = [p for p in triples.get_predicates() if re.fullmatch(r"[A-Z][A-Z\d_]+:[a-z_]+", p)]
    triples.add_triples(
        triples.take_links(*rela_predicates).with_columns(extract_local_name(P)),  # MRREL's RELA names.
        triples.take_literals("umls2rdf:cui").select(to_triple(S, "oboInOwl:hasDbXref", "UMLS:" + O)),
        # MeSH trees are not a class hierarchy, although umls2rdf writes them as one.
        triples.take_links("rdfs:subClassOf").with_columns(
            p=pl.when(is_mesh_link).then(pl.lit("skos:broader")).otherwise(P)
        ),
    )


def extract_predications(triples: TripleStore) -> Iterator[Tables]:
    """Consume SemMedDB in Open Annotation form, where each annotation body is one predication with a PMID."""
    if f"{_SEMMED}semanticNetworkPredicate" not in triples:
        return
    bodies = triples.take_links(f"{_SEMMED}semanticNetworkPredicate")
    names = triples.peek_literals("rdfs:label").select(o=S, name=O).unique("o")
    negated_bodies = triples.take_literals(f"{_SEMMED}modality").filter(O.str.to_lowercase() != "positive")[
        "s"
    ]
    name = pl.col("name").fill_null(extract_local_name(O)).str.to_uppercase()
    rows = (
        bodies.join(names, "o", "left")
        .select(
            S,
            relation=name.str.strip_prefix("NEG_"),
            is_negated=is_in(S, negated_bodies) | name.str.starts_with("NEG_"),
        )
        .pipe(join_bounded, triples.take_links(f"{_OHDSI}UMLSDrug").select(S, head=O))
        .pipe(join_bounded, triples.take_links(f"{_OHDSI}UMLSHoi").select(S, tail=O))
        .unique()
    )
    triples.report.read["predications"] += len(rows)
    triples.report.skip("predications without both concepts", len(bodies.join(rows, "s", "anti")))

    annotations, targets = triples.take_links("oa:hasBody"), triples.take_links("oa:hasTarget")
    documents = join_path(invert_links(annotations), targets, triples.take_links("oa:hasSource"))
    descriptions = triples.peek_literals("dcterms:description").filter(is_in(S, bodies["s"]))["o"]
    concepts = descriptions.str.extract_all(r"C\d{7} \(.*?\)( and UMLS |$)").explode().drop_nulls().to_frame()
    concepts = concepts.select(
        id="UMLS:" + O.str.head(8), label=O.str.extract(r"\((.*)\)"), rank=CITED_LABEL_RANK
    )

    # What remains is annotation structure, other codes of the same concepts, and the file's own vocabulary.
    subjects = triples.get_subjects()
    auxiliary_nodes = subjects.filter(~subjects.str.contains(r"^(UMLS|MESH|RXNORM|SNOMEDCT|MEDDRA):"))
    triples.drop_nodes(auxiliary_nodes, "other triples of the annotations around predications")
    is_negated = pl.col("is_negated")
    evidence = join_bounded(rows.filter(~is_negated), documents.select(S, document=O))
    yield Tables(
        entities=ENTITIES.conform_frame(concepts.lazy().unique()),
        facts=FACTS.conform_frame(rows.lazy().select(*TRIPLE, weight=~is_negated, against=is_negated)),
        evidence=EVIDENCE.conform_frame(evidence.lazy().select(*TRIPLE, "document")),
    )


def extract_ontolex_wordnet(triples: TripleStore, languages: Sequence[str]) -> Iterator[Tables]:
    """Consume an OntoLex wordnet. Its entries and senses are collapsed into their synsets."""
    if "ontolex:canonicalForm" not in triples:
        return

    def take_with_inverses(predicates: Sequence[str], inverses: Sequence[str]) -> pl.DataFrame:
        return pl.concat([triples.take_links(*predicates), invert_links(triples.take_links(*inverses))])

    forms = triples.take_links("ontolex:canonicalForm")
    senses = take_with_inverses(["ontolex:sense", "gwa:sense"], ["ontolex:isSenseOf"])
    sense_concepts = take_with_inverses(
        ["ontolex:isLexicalizedSenseOf", "ontolex:reference"],
        ["ontolex:lexicalizedSense", "ontolex:isReferenceOf"],
    )
    evoked = take_with_inverses(
        ["ontolex:evokes", "ontolex:denotes"], ["ontolex:isEvokedBy", "ontolex:isDenotedBy"]
    )
    entry_concepts = pl.concat([join_path(senses, sense_concepts), evoked]).filter(~is_blank(O))
    written_forms = triples.peek_literals("ontolex:writtenRep")
    lemmas = join_path(invert_links(entry_concepts), forms, written_forms)
    glosses = join_path(triples.take_links("gwa:definition"), triples.peek_literals("rdf:value"))
    glosses = pl.concat([glosses, triples.take_literals("gwa:definition")])
    types = triples.take_values("gwa:partOfSpeech", "dc:subject", "dcterms:subject").select(
        S, extract_local_name(O)
    )
    xrefs = triples.take_values("gwa:ili").select(S, O)

    sources = triples.take_links("vartrans:source")
    reified = join_bounded(
        sources.select(S, source=O), triples.take_links("vartrans:category").select(S, p=O)
    )
    reified = join_bounded(reified, triples.take_links("vartrans:target").select(S, O)).select(
        P, O, s="source"
    )
    relations = [p for p in triples.get_predicates() if p.startswith("gwa:") and p not in _WORDNET_STRUCTURE]
    links = drop_blank_nodes(pl.concat([reified, triples.take_links(*relations).select(P, O, S)]))
    concept_by_sense = dict(sense_concepts.select(S, O).rows())
    links = links.select(
        head=S.replace(concept_by_sense), relation=extract_local_name(P), tail=O.replace(concept_by_sense)
    )

    lexicons = triples.get_instances("lime:Lexicon")
    frames = triples.take_links("http://www.w3.org/ns/lemon/synsem#synBehavior", "gwa:synBehavior")["o"]
    lexical_nodes = pl.concat(
        [forms["s"], senses["o"], sense_concepts["s"], written_forms["s"], sources["s"], lexicons, frames]
    )
    triples.drop_nodes(
        lexical_nodes, "other triples about lexicons, entries, forms and senses", include_incoming=True
    )
    ids = pl.concat([entry_concepts["o"], glosses["s"], triples.get_instances("ontolex:LexicalConcept")])
    synsets = ids.unique().to_frame("s").filter(~is_in(S, lexical_nodes), ~is_blank(S))
    for name, values in (("types", types), ("xrefs", xrefs)):
        synsets = synsets.join(values.group_by("s").agg(O.alias(name)), "s", "left")

    lemmas, glosses = (rows.select(id=S, text=O, language="language") for rows in (lemmas, glosses))
    synsets = add_lemmas_and_glosses(synsets.rename({"s": "id"}), lemmas, glosses, languages, triples.report)
    yield build_wordnet_tables(synsets, links, triples.report)
