"""The exact text that `apply` writes in each syntax. rdflib and fastobo read the escaped texts back."""

import fastobo
import pytest
from rdflib import OWL, RDFS, SKOS, Graph, Literal, URIRef

from kgbf2.curation.editing.id_patterns import IdGenerator
from kgbf2.curation.editing.syntaxes.statements import Assertion
from kgbf2.curation.editing.syntaxes.turtle import TurtleDocument
from kgbf2.curation.editing.text_file import TextFile
from kgbf2.reading.input import InputFile

SPECIAL_TEXT = 'a "b" \\ <c> & ]]> ! {d} é′\n\te'
OBO_NAMESPACE = "http://purl.obolibrary.org/obo/"
ORCID = "0000-0002-1825-0097"

OBO = """format-version: 1.4
ontology: body

[Term]
id: BODY:0000001
name: organ
namespace: anatomy

[Term]
id: BODY:0000002
name: heart
synonym: "pump" RELATED []
is_a: BODY:0000001 {source="PMID:1"} ! organ
relationship: BFO:0000050 BODY:0000009 ! lung
relationship: BFO:0000050 BODY:0000009 {gci_relation="BFO:0000050", gci_filler="BODY:0000001"}
created_by: bob

[Term]
id: BODY:0000009
name: lung
alt_id: BODY:0000010
is_a: BODY:0000001 ! organ

[Typedef]
id: BFO:0000050
name: part of
"""


def test_obo_gets_each_kind_of_change_in_order(edit_text, project, write_file, tmp_path):
    project.ingest(write_file("labels.tsv", "id\tlabel\nMESH:D1\tHeart\n"))
    text = edit_text(
        "body.obo",
        OBO,
        terms=[("muscle!", SPECIAL_TEXT)],
        accept=[
            "muscle! is_a organ",
            "BODY:0000002 is_a muscle!",
            "lung part_of organ",
            "cor exact_synonym_of BODY:0000002",
            "MESH:D1 skos:exactMatch BODY:0000002",
        ],
        remove=[
            "BODY:0000002 is_a organ",
            "BODY:0000002 part_of lung",
            "pump related_synonym_of BODY:0000002",
        ],
        provenance=True,
    )
    qualifiers = '{created_by="ann", creation_date="DATE"}'
    assert text.partition("name: heart\n")[2] == (
        f'synonym: "cor" EXACT [] {qualifiers}\n'
        f"is_a: BODY:0000011 {qualifiers} ! muscle!\n"
        'relationship: BFO:0000050 BODY:0000009 {gci_relation="BFO:0000050", gci_filler="BODY:0000001"}\n'
        f"property_value: http://www.w3.org/2004/02/skos/core#exactMatch MESH:D1 {qualifiers}\n"
        "created_by: bob\n\n"
        "[Term]\nid: BODY:0000009\nname: lung\nalt_id: BODY:0000010\nis_a: BODY:0000001 ! organ\n"
        f"relationship: BFO:0000050 BODY:0000001 {qualifiers} ! organ\n\n"
        "[Term]\nid: BODY:0000011\nname: muscle\\!\nnamespace: anatomy\n"
        'def: "a \\"b\\" \\\\ <c> & ]]> ! {d} é′\\n\\te" []\n'
        f"is_a: BODY:0000001 {qualifiers} ! organ\ncreated_by: ann\ncreation_date: DATE\n\n"
        "[Typedef]\nid: BFO:0000050\nname: part of\n"
    )
    frame = next(
        frame for frame in fastobo.load(str(tmp_path / "input/body.obo")) if str(frame.id) == "BODY:0000011"
    )
    assert frame[2].definition == SPECIAL_TEXT
    assert project.changes().added.is_empty() and not project.apply(tmp_path / "input/body.obo").diff


FUNCTIONAL = """Prefix(:=<http://example.org/x#>)
Prefix(rdfs:=<http://www.w3.org/2000/01/rdf-schema#>)
Ontology(<http://example.org/x>
Declaration(Class(:Cat))
Declaration(Class(:Pet))
Declaration(Class(:WildCat))
Declaration(ObjectProperty(:chases))

# Class: :Cat (cat)

AnnotationAssertion(rdfs:comment :Cat "A (small) \\"feline\\"."@en)
AnnotationAssertion(rdfs:label :Cat "cat"@en)
SubClassOf(Annotation(Annotation(rdfs:comment ")") rdfs:comment "why") :Cat :Pet)
SubClassOf(:Cat
    ObjectSomeValuesFrom(:chases :Pet))

# Class: :Pet (pet)

AnnotationAssertion(rdfs:label :Pet "pet"@en)

# Class: :WildCat (wild cat)

AnnotationAssertion(rdfs:label :WildCat "wild cat"@en)
SubClassOf(:WildCat ObjectIntersectionOf(:Cat :Pet))
)
"""


def test_functional_syntax_keeps_the_sections_of_the_owl_api(edit_text):
    text = edit_text(
        "x.ofn",
        FUNCTIONAL,
        terms=[("house cat", 'The "tame" \\ one.')],
        accept=[("house cat", "is_a", "cat"), "pet chases cat"],
        remove=["cat is_a pet", "cat chases pet", ("wild cat", "is_a", "pet")],
        left_out=["inside a larger axiom"],
    )
    removed = FUNCTIONAL[FUNCTIONAL.index("SubClassOf(Annotation") : FUNCTIONAL.index("\n# Class: :Pet")]
    section = (
        "\n# Class: :HouseCat (house cat)\n\n"
        'AnnotationAssertion(rdfs:comment :HouseCat "The \\"tame\\" \\\\ one."@en)\n'
        'AnnotationAssertion(rdfs:label :HouseCat "house cat"@en)\nSubClassOf(:HouseCat :Cat)\n'
    )
    assert text == (
        FUNCTIONAL.replace(removed, section)
        .replace("Declaration(Class(:Pet))", "Declaration(Class(:HouseCat))\nDeclaration(Class(:Pet))")
        .replace('"pet"@en)\n', '"pet"@en)\nSubClassOf(:Pet ObjectSomeValuesFrom(:chases :Cat))\n')
    )


RDF_XML = """<?xml version="1.0" encoding="ISO-8859-1"?>
<!DOCTYPE rdf:RDF [<!ENTITY x "http://example.org/x#">]>
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"
    xmlns:rdfs="http://www.w3.org/2000/01/rdf-schema#"
    xmlns:owl="http://www.w3.org/2002/07/owl#">
  <owl:ObjectProperty rdf:about="&x;eats"/>

  <!-- http://example.org/x#A -->
  <owl:Class rdf:about="&x;A" rdfs:label="é"/>

  <!-- http://example.org/x#B -->
  <owl:Class rdf:about="&x;B">
    <rdfs:subClassOf rdf:resource="&x;D"/>
    <rdfs:subClassOf rdf:nodeID="r"/>
    <rdfs:label>b</rdfs:label>
  </owl:Class>
  <owl:Restriction rdf:nodeID="r">
    <owl:onProperty rdf:resource="&x;eats"/>
    <owl:someValuesFrom rdf:resource="&x;D"/>
  </owl:Restriction>
  <owl:Axiom>
    <owl:annotatedSource rdf:resource="&x;B"/>
    <owl:annotatedProperty rdf:resource="http://www.w3.org/2000/01/rdf-schema#subClassOf"/>
    <owl:annotatedTarget rdf:nodeID="r"/>
    <rdfs:comment>of the restriction</rdfs:comment>
  </owl:Axiom>
  <owl:Annotation>
    <owl:annotatedSource>
      <owl:Axiom>
        <owl:annotatedSource rdf:resource="&x;B"/>
        <owl:annotatedProperty rdf:resource="http://www.w3.org/2000/01/rdf-schema#subClassOf"/>
        <owl:annotatedTarget rdf:resource="&x;D"/>
        <rdfs:comment>of the parent</rdfs:comment>
      </owl:Axiom>
    </owl:annotatedSource>
    <owl:annotatedProperty rdf:resource="http://www.w3.org/2000/01/rdf-schema#comment"/>
    <owl:annotatedTarget>of the parent</owl:annotatedTarget>
    <rdfs:comment>of the comment</rdfs:comment>
  </owl:Annotation>

  <!-- http://example.org/x#D -->
  <owl:Class rdf:about="&x;D">
    <rdfs:subClassOf>
      <owl:Class rdf:about="&x;E"><rdfs:label>e</rdfs:label></owl:Class>
    </rdfs:subClassOf>
    <rdfs:label>d</rdfs:label>
  </owl:Class>
</rdf:RDF>
"""


def test_rdf_xml_loses_the_annotations_of_a_removed_link(project, write_file, decide):
    project.ingest(path := write_file("x.owl", RDF_XML.encode("latin-1")))
    decide(["é is_a e", "c is_a b"], ["b is_a d", "b eats d", "d is_a e"], [("c", "é′ <&>")])
    [omitted] = project.apply(path, provenance=False).left_out
    assert "another resource inside" in omitted.reason
    start = RDF_XML.index('    <rdfs:subClassOf rdf:resource="&x;D"')
    removed = RDF_XML[start : RDF_XML.index("\n  <!-- http://example.org/x#D")]
    new_class = """    <rdfs:label>b</rdfs:label>
  </owl:Class>

  <!-- http://example.org/x#C -->
  <owl:Class rdf:about="&x;C">
    <rdfs:subClassOf rdf:resource="&x;B"/>
    <obo:IAO_0000115>é&#8242; &lt;&amp;&gt;</obo:IAO_0000115>
    <rdfs:label>c</rdfs:label>
  </owl:Class>
"""
    expected = RDF_XML.replace(removed, new_class).replace(
        '"é"/>', '"é">\n    <rdfs:subClassOf rdf:resource="&x;E"/>\n  </owl:Class>'
    )
    iri = f"{OBO_NAMESPACE}IAO_0000115"
    declaration = f'\n  <!-- {iri} -->\n  <owl:AnnotationProperty rdf:about="{iri}"/>\n'
    expected = expected.replace("xmlns:owl", f'xmlns:obo="{OBO_NAMESPACE}"\n    xmlns:owl')
    assert path.read_text(encoding="latin-1") == expected.replace("</rdf:RDF>", f"{declaration}</rdf:RDF>")


@pytest.mark.parametrize("syntax", ["xml", "turtle", "nt"])
def test_owl_axioms_get_provenance_and_exact_text(project, write_file, decide, syntax):
    original = Graph().parse(data=RDF_XML.replace("ISO-8859-1", "UTF-8"), format="xml")
    name = {"xml": "x.owl", "turtle": "x.ttl", "nt": "x.nt"}[syntax]
    project.ingest(path := write_file(name, original.serialize(format=syntax)))
    decide(["c eats e", "c is_a d"], ["b is_a d", "b eats d"], [("c", SPECIAL_TEXT)], ORCID, SPECIAL_TEXT)
    assert not project.apply(path).left_out
    graph, term = Graph().parse(path, format=syntax), URIRef("http://example.org/x#C")
    assert Literal(SPECIAL_TEXT) in set(graph.objects(term))
    axioms = set(graph.subjects(OWL.annotatedSource))
    assert {graph.value(axiom, OWL.annotatedTarget) for axiom in axioms} == set(
        graph.objects(term, RDFS.subClassOf)
    )
    assert len(axioms) == 2 and set(graph.objects(None, RDFS.comment)) == {Literal(SPECIAL_TEXT)}
    assert all(URIRef(f"https://orcid.org/{ORCID}") in set(graph.objects(axiom)) for axiom in axioms)
    assert set(graph.objects(None, OWL.someValuesFrom)) == {URIRef("http://example.org/x#E")}


TURTLE_HEADER = "@prefix : <http://example.org/> .\n@prefix s: <http://www.w3.org/2004/02/skos/core#> .\n"
TURTLE_FOOTER = '\n:b s:prefLabel "b" .\n:c s:prefLabel "c" .\n:d s:prefLabel "d" ; a s:Concept .\n'


@pytest.mark.parametrize(
    ("before", "accept", "remove", "after"),
    [
        (':a s:broader :b, :c, :d ; s:prefLabel "a" .', "", "bd", ':a s:broader :c ; s:prefLabel "a" .'),
        (':a s:prefLabel "a" ;\n  s:broader :b .  # z', "", "b", ':a s:prefLabel "a" .  # z'),
        (':a s:broader :b ;\n  s:prefLabel "a" .', "", "b", ':a s:prefLabel "a" .'),
        (':a s:prefLabel "a" .\n:a s:broader :b .', "", "b", ':a s:prefLabel "a" .'),
        (':a s:prefLabel "a" .\n:a s:broader :b .', "c", "b", ':a s:prefLabel "a" .\n:a s:broader :c .'),
        (
            ':a\n  s:prefLabel "a" ;\n  s:broader :c ;\n  s:broader :d ;\n.',
            "b",
            "d",
            ':a\n  s:prefLabel "a" ;\n  s:broader :b ;\n  s:broader :c ;\n.',
        ),
        (
            ':a s:prefLabel "a" ; # x\n  # y\n  s:broader :c, # z\n    :d .',
            "b",
            "d",
            ':a s:prefLabel "a" ; # x\n  s:broader :b,\n  # y\n    :c . # z',
        ),
    ],
)
def test_turtle_punctuation_and_comments(write_file, before, accept, remove, after):
    content = TextFile(InputFile(write_file("x.ttl", TURTLE_HEADER + before + TURTLE_FOOTER)))
    document, namespace = TurtleDocument(content), "http://example.org/"
    additions = [Assertion(f"{namespace}a", str(SKOS.broader), namespace + tail) for tail in accept]
    removed_iris = [namespace + tail for tail in remove]
    removals = [statement for statement in document.statements if statement.value in removed_iris]
    edits = content.convert_edits(document.build_edits(additions, removals, {}))
    assert content.encode_result(edits).decode() == TURTLE_HEADER + after + TURTLE_FOOTER


THESAURUS = """PREFIX t: <http://example.org/t/>
PREFIX skos: <http://www.w3.org/2004/02/skos/core#>

t:1 a skos:Concept;
  skos:inScheme t:scheme;
  skos:narrower t:2, t:3;
  skos:prefLabel "Stern"@de;
  skos:scopeNote "Eine Sonne."@de.

t:2 a skos:Concept;
  skos:broader t:1;
  skos:prefLabel "Riese"@de.

t:3 a skos:Concept;
  skos:broader t:1;
  skos:prefLabel "Zwerg"@de.
"""


def test_skos_conventions_are_followed(project, write_file, decide):
    project.ingest(path := write_file("t.ttl", THESAURUS), languages=["de"])
    decide(["Sonne broader Stern", "Zwerg broader Sonne"], ["Zwerg broader Stern"], [("Sonne", "Unsere.")])
    result = project.apply(path)
    assert (result.additions, result.removals) == (2, 1)
    graph, (star, giant, dwarf, sun) = (
        Graph().parse(path),
        (URIRef(f"http://example.org/t/{n}") for n in "1234"),
    )
    assert set(graph.subject_objects(SKOS.broader)) == {(giant, star), (sun, star), (dwarf, sun)}
    assert set(graph.subject_objects(SKOS.narrower)) == {(star, giant), (star, sun), (sun, dwarf)}
    assert graph.value(sun, SKOS.scopeNote) == Literal("Unsere.", lang="de")
    assert graph.value(sun, SKOS.inScheme) == URIRef("http://example.org/t/scheme")
    notes = {note.partition(", 20")[0] for note in graph.objects(dwarf, SKOS.changeNote)}
    assert notes == {"Added broader: Sonne (ann", "Removed broader: Stern (ann"}
    assert "\nPREFIX dc" in path.read_text() and not set(graph.subjects(OWL.annotatedSource))


def test_a_comment_does_not_become_a_definition(edit_text, project):
    edit_text(
        "body.obo",
        OBO,
        terms=[("valve", None, None, "Asked for by Bob")],
        accept=["valve is_a organ"],
        provenance=True,
    )
    assert project.graph().entities.filter(label="valve")["description"].to_list() == [None]


def test_a_thesaurus_with_only_narrower_gets_no_broader(edit_text):
    original = THESAURUS.replace("  skos:broader t:1;\n", "")
    text = edit_text("t.ttl", original, accept=["Zwerg broader Riese"])
    assert text == original.replace(
        '  skos:prefLabel "Riese"', '  skos:narrower t:3;\n  skos:prefLabel "Riese"'
    )


def test_csv_keeps_its_quotes_title_and_other_columns(edit_text):
    header = "Links, 1999\n\nsubject,predicate,object,valid,curator,note\n"
    rows = [
        '"dog",isa,"pet, tame",y,bob,"two\nlines"\n',
        '"dog",eats,meat,y,,\n',
        '"cat",eats,meat,n,,\n',
        '"cat",isa,"pet, tame",y,,',
    ]
    text = edit_text(
        "links.csv",
        header + "".join(rows),
        terms=['big "cat"'],
        accept=["cat eats meat", ('big "cat"', "is_a", "cat"), ("meat", "is_a", "pet, tame")],
        remove=[("dog", "is_a", "pet, tame")],
        provenance=True,
        comment="=1+1",
    )
    assert text == header + rows[1] + rows[3] + (
        '\n"cat",eats,meat,y,ann,\'=1+1'
        '\n"big ""cat""",isa,cat,y,ann,\'=1+1'
        '\n"meat",isa,"pet, tame",y,ann,\'=1+1'
    )


def test_a_table_keeps_its_ids_and_the_workspace_has_no_flags(edit_text, project):
    text = edit_text(
        "mesh.tsv",
        "D000002\tD000001\nD000003\tD000001\nD000004\tD000003\n",
        options={"prefix": "MESH", "relation": "broader"},
        terms=["unnamed"],
        accept=["MESH:D000003 broader MESH:D000002", "unnamed broader MESH:D000001"],
        remove=["MESH:D000004 broader MESH:D000003"],
        left_out=["no column for its label"] * 2,
    )
    assert text == "D000002\tD000001\nD000003\tD000001\nD000003\tD000002\n"
    assert project.decisions(attention=True).is_empty()


def test_a_new_term_of_a_table_is_adopted_by_its_name(edit_text, project):
    text = edit_text(
        "x.tsv",
        "hot_dog\tis_a\tfood\npie\tis_a\tfood\n",
        terms=["apple pie"],
        accept=[("apple pie", "is_a", "pie")],
    )
    assert text.endswith("food\napple_pie\tis_a\tpie\n")
    assert project.decisions(attention=True).is_empty() and project.changes().terms.is_empty()


@pytest.mark.parametrize(
    ("ids", "template", "expected"),
    [
        ("SO:0000001 SO:0000007 SO:9999999", None, "SO:0000009"),
        ("e:data_0001 e:data_0002 e:topic_0003 e:topic_0004", "e:data_0001", "e:data_0005"),
        ("t:9 t:10", None, "t:11"),
        ("x:H2O x:SeaWater x:Ice", None, "x:RedWine"),
        ("x:sea-water x:ice", None, "x:red-wine"),
    ],
)
def test_new_ids_follow_the_pattern(ids, template, expected):
    generator = IdGenerator(ids.split(), [*ids.split(), "SO:0000008"], ids.partition(":")[0])
    assert generator.generate_id("NEW:1", "red wine", template) == expected
