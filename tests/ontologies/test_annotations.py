"""Labels, synonyms, definitions, provenance, obsolete terms, negation and qualifiers in ontologies."""

import pytest

from helpers import get_entity, get_fact_triples
from kgbf2.errors import InputError, UnknownNameError
from kgbf2.graph.curies import NAMESPACES

PREFIXES = "@prefix : <http://e.org/> .\n" + "".join(
    f"@prefix {prefix}: <{iris[0]}> .\n" for prefix, iris in NAMESPACES.items()
)


@pytest.fixture
def ingest_turtle(project, write_file):
    return lambda text, **options: project.ingest(write_file("a.ttl", PREFIXES + text), **options).sources[0]


def get_names(ids):
    return [id.removeprefix("http://e.org/") for id in ids]


def get_named_facts(project):
    return {" ".join(get_names(triple)) for triple in get_fact_triples(project)}


def get_texts(project, name):
    entity = get_entity(project, f"http://e.org/{name}")
    synonyms = {synonym["text"]: synonym["scope"] for synonym in entity["synonyms"]}
    return entity["label"], synonyms, entity["description"]


def test_resource_valued_annotations_become_text(project, ingest_turtle):
    source = ingest_turtle("""
        oboInOwl:Synonym a owl:Class .
        :a a owl:Class ; rdfs:label "lip" ; oboInOwl:hasRelatedSynonym :genid1, [ rdfs:label "labium" ] ;
           oboInOwl:hasExactSynonym :b ; oboInOwl:hasDefinition :genid2 ; oboInOwl:hasDbXref :genid3, wd:Q1 .
        :b a owl:Class ; rdfs:label "oral lip" ; skos:definition [ rdf:value "A fold." ], :page .
        :genid1 rdfs:label "lips" . :genid2 rdfs:label "A mouth part." ; oboInOwl:hasDbXref "PMID:1" .
        :genid3 a oboInOwl:DbXref ; rdfs:label "FMA:1" .
    """)
    assert get_names(project.graph().entities["id"]) == ["a", "b"]
    synonyms = {"labium": "related", "lips": "related", "oral lip": "exact"}
    assert get_texts(project, "a") == ("lip", synonyms, "A mouth part.")
    assert get_texts(project, "b") == ("oral lip", {}, "A fold.")
    assert get_entity(project, "http://e.org/a")["xrefs"] == ["FMA:1", "wd:Q1"]
    assert (source.facts, source.definitions, source.synonyms) == (0, 2, 1)


def test_subproperties_have_the_role_of_their_ancestor(project, ingest_turtle):
    ingest_turtle("""
        :name rdfs:subPropertyOf rdfs:label . :gloss rdfs:subPropertyOf :text .
        :text rdfs:subPropertyOf :gloss, skos:definition .
        :slang rdfs:subPropertyOf oboInOwl:hasBroadSynonym, rdfs:label .
        :a :name "A dog" ; rdfs:label "dog" ; :gloss "A canine." ; rdfs:comment "Check." ; :slang "mutt" .
        :b :name "cat" .
    """)
    assert get_texts(project, "a") == ("dog", {"A dog": "exact", "mutt": "broad"}, "A canine.")
    assert get_texts(project, "b") == ("cat", {}, None)


def test_requested_properties_take_precedence(project, ingest_turtle):
    text = ':a rdfs:label "A1" ; :term "oak" ; :aka "Quercus" ; skos:definition "Old." ;'
    text += ' rdfs:comment "A tree." .'
    ingest_turtle(
        text,
        label_properties=["http://e.org/term"],
        synonym_properties=["ex:aka"],
        definition_properties=["rdfs:comment"],
    )
    assert get_texts(project, "a") == ("oak", {"A1": "exact", "Quercus": "exact"}, "A tree.")
    with pytest.raises(UnknownNameError, match="Did you mean 'term'"):
        ingest_turtle(text, label_properties=["terms"])


def test_language_neutral_label_is_preferred_to_another_language(project, ingest_turtle):
    ingest_turtle(':a rdfs:label "Baum"@de, "tree"@mul . :b rdfs:label "oak"@en, "Quercus"@mul .')
    assert project.graph().entities["label"].to_list() == ["tree", "oak"]


THESAURUS = """
    :scheme a skos:ConceptScheme ; dcterms:title "Stars" ; skos:hasTopConcept :a ; :hasConcept :b .
    :a a skos:Concept ; skos:topConceptOf :scheme ; dcterms:creator :ann ; prov:wasDerivedFrom :book .
    :b skos:broader :a ; skos:inScheme :scheme ; dcterms:created "2020" ; dcterms:isPartOf :a ;
       skos:changeNote :note, [ dcterms:creator :bob ] .
    :note rdf:value "Moved." ; dcterms:creator :ann . :ann a foaf:Person ; foaf:name "Ann" .
    :group a skos:Collection ; skos:member :b .
"""


def test_provenance_is_left_out_unless_requested(project, ingest_turtle):
    ingest_turtle(THESAURUS)
    assert get_named_facts(project) == {"b broader a", "b dcterms:isPartOf a"}
    assert get_names(project.graph().entities["id"]) == ["a", "b"]
    ingest_turtle(THESAURUS, keep_provenance=True)
    assert get_named_facts(project) > {"a dcterms:creator ann", "a skos:topConceptOf scheme"}


def test_authorship_is_a_fact_in_a_bibliography(project, ingest_turtle):
    ingest_turtle("""
        :paper dcterms:creator :ann ; dcterms:license <http://e.org/license> . :ann foaf:name "Ann" .
        :essay dcterms:creator :ann, :bob .
    """)
    assert get_named_facts(project) == {
        "paper dcterms:creator ann",
        "essay dcterms:creator ann",
        "essay dcterms:creator bob",
    }


def test_all_usual_markers_make_a_term_obsolete(project, ingest_turtle):
    markers = [
        'owl:deprecated "True"',
        ":deprecated true",
        "a owl:DeprecatedClass",
        "rdfs:subClassOf owl:DeprecatedClass ; :oldParent :live0",
        "rdfs:subClassOf oboInOwl:ObsoleteClass",
        "rdfs:subClassOf :bin",
        "oboInOwl:replacedBy :live0",
        "dcterms:isReplacedBy :live0",
        '<http://www.w3.org/2003/06/sw-vocab-status/ns#term_status> "deprecated"',
        ":status <http://e.org/status/DEPRECATED>",
        'NCIT:P310 "Retired_Concept"',
        'skos:prefLabel "obsolete heart"',
        'skos:prefLabel "heart (obsolete)" ; rdfs:subClassOf :live0',
        'skos:definition "OBSOLETE. A pump."',
    ]
    others = [
        "owl:deprecated false",
        'skos:prefLabel "obsolete currency" ; rdfs:subClassOf :live0',
        'skos:definition "Obsolete machinery of any kind."',
    ]
    terms = [(f"old{n:02}", text) for n, text in enumerate(markers)] + [
        (f"live{n}", text) for n, text in enumerate(others)
    ]
    ingest_turtle(
        "".join(f':{name} a owl:Class ; rdfs:label "{name}" ; {text} .\n' for name, text in terms)
        + ':bin a owl:Class ; rdfs:label "Obsolete Class" . :oldParent a owl:AnnotationProperty .'
        + ':athlete :status "retired" .'
    )
    entities = project.graph().entities
    assert get_names(entities.filter("obsolete")["id"]) == [name for name, _ in terms[: len(markers)]]
    assert get_names(entities.filter(obsolete=False)["id"]) == ["athlete", "live0", "live1", "live2"]
    assert get_entity(project, "http://e.org/old06")["replaced_by"] == ["http://e.org/live0"]
    assert get_named_facts(project) == {"old12 is_a live0", "live1 is_a live0"}


def test_negated_reified_statement_is_a_negative(project, ingest_turtle):
    ingest_turtle("""
        :s a rdf:Statement ; rdf:subject :a ; rdf:predicate :treats ; rdf:object :b ; biolink:negated true .
        [] biolink:subject :a ; biolink:predicate :treats ; biolink:object :c ; biolink:negated false .
        [] rdf:subject :a ; rdf:predicate :treats ; rdf:object :c ; biolink:negated true ;
           biolink:sex_qualifier :male .
    """)
    assert get_named_facts(project) == {"a treats c"}
    assert get_names(project.graph().negatives["tail"]) == ["b"]


def test_rdf_xml_accepts_owl_api_node_ids_and_reports_error_lines(project, write_file):
    namespaces = " ".join(f'xmlns:{prefix}="{NAMESPACES[prefix][0]}"' for prefix in ("rdf", "rdfs", "owl"))
    xml = f"""<rdf:RDF {namespaces} xml:base="http://e.org/">
        <owl:Class rdf:about="Oak"><rdfs:subClassOf rdf:resource="Tree"/></owl:Class>
        <owl:Class rdf:about="Oak"><rdfs:subClassOf rdf:nodeID="_:genid4"/></owl:Class>
        <owl:Restriction rdf:nodeID="_:genid4"><owl:onProperty rdf:resource="has"/>
        <owl:someValuesFrom rdf:resource="Leaf"/></owl:Restriction>
    </rdf:RDF>"""
    project.ingest(write_file("a.owl", xml))
    assert get_named_facts(project) == {"Oak is_a Tree", "Oak has Leaf"}
    with pytest.raises(InputError, match="line 3: it is not valid RDF/XML"):
        project.ingest(write_file("a.owl", xml.replace("_:genid", "4 ")))


def test_obo_qualifiers_decide_whether_a_clause_is_a_link(project, write_file):
    links = [
        '{all_only="true", all_some="true"}',
        '{cardinality="2"}',
        '{minCardinality="1", maxCardinality="3"}',
        "! mentions maxCardinality {gci_relation=x}",
        '{comment="not a gci_relation=x, nor cardinality=0"}',
    ]
    others = [
        '{comment="only in fish!", gci_relation="part_of", gci_filler="NCBITaxon:7955"}',
        '{all_only="true"}',
        '{minCardinality="0"}',
        '{cardinality="0"}',
        '{maxCardinality="1"}',
    ]
    clauses = "".join(f"relationship: r Y:{n} {text}\n" for n, text in enumerate(links + others))
    project.ingest(write_file("a.obo", f"[Term]\nid: X:1\nis_a: Y:0 ! mentions maxCardinality\n{clauses}"))
    expected = {("X:1", "r", f"Y:{n}") for n in range(len(links))}
    assert get_fact_triples(project) == {("X:1", "is_a", "Y:0"), *expected}


def test_obo_xrefs_may_contain_spaces(project, write_file):
    xrefs = [
        'SOME BASE:12-34 "A number"',
        "SOME BASE:56-78",
        'A:1 {source="x"}',
        "B:2 ! note",
        r"URL:http\://a.b/c\,d",
    ]
    project.ingest(write_file("a.obo", "[Term]\nid: X:1\n" + "".join(f"xref: {xref}\n" for xref in xrefs)))
    expected = ["A:1", "B:2", "SOME BASE:12-34", "SOME BASE:56-78", "URL:http://a.b/c,d"]
    assert get_entity(project, "X:1")["xrefs"] == expected


def test_wn_lmf_inverses_and_symmetries_are_declared(project, write_file):
    inverses = {
        "metaphor": "has_metaphor",
        "augmentative": "has_augmentative",
        "co_agent_result": "co_result_agent",
        "co_result_instrument": "co_instrument_result",
        "source_direction": "involved_source_direction",
        "simple_aspect_ip": "simple_aspect_pi",
    }
    symmetric = ["anto_converse", "anto_gradable", "anto_simple"]
    links = "".join(
        f'<SynsetRelation relType="{name}" target="b"/>'
        for name in [*inverses, *inverses.values(), *symmetric]
    )
    synsets = f'<Synset id="a">{links}</Synset><Synset id="b"/>'
    project.ingest(write_file("a.xml", f"<LexicalResource><Lexicon>{synsets}</Lexicon></LexicalResource>"))
    relations = project.graph().relations
    assert dict(relations.select("id", "inverse").rows()).items() >= inverses.items()
    assert relations.filter("symmetric")["id"].to_list() == symmetric


def test_real_ontologies_have_their_definitions_and_synonyms(project, real_data):
    paths = [
        "ontologies/edam/EDAM_dev.owl.gz",
        "ontologies/uat/uat-6.0.0.rdf.gz",
        "alignment/anatomy/human.owl.gz",
    ]
    edam, uat, human = project.ingest(*(real_data / path for path in paths)).sources
    # The expected counts are those of the files' XML elements.
    assert edam.definitions - edam.obsolete >= 2418
    assert (uat.entities, uat.obsolete) == (2411, 99) and uat.definitions >= 859
    assert (human.entities, human.definitions) == (3298, 840) and human.synonyms > 3000
    assert not [
        name for name in project.status().relations if name.startswith(("dc", "oboInOwl", "skos:top"))
    ]
