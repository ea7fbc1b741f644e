"""The wordnet loaders: Princeton's database, WN-LMF and OntoLex."""

from pathlib import Path

import pytest

from helpers import get_entity, get_fact_triples
from kgbf2.errors import InputError
from kgbf2.graph.curies import NAMESPACES

DATABASE = {
    "data.noun": """  1 A licence.
00000010 03 n 01 animal 0 001 ~ 00000020 n 0000 | a living thing
00000020 05 n 02 dog 0 Canis_familiaris 0 003 @ 00000010 n 0000 + 00000010 a 0101 + 00000099 v 0101 | barks
00000030 18 n 01 dog 1 000 | a cad
""",
    "index.noun": "animal n 1 1 ~ 1 0 00000010\ndog n 2 1 @ 2 0 00000030 00000020\n",
    "data.adj": "00000010 00 s 01 doggy(p) 0 000 | like a dog\n",
    "index.adj": "doggy a 1 0 1 0 00000010\n",
    "noun.exc": "geese goose\n",
}
LMF = """<LexicalResource><Lexicon id="t" language="en">
<LexicalEntry id="e1"><Lemma writtenForm="hound"/><Sense id="s1" synset="dog"/></LexicalEntry>
<LexicalEntry id="e2"><Lemma writtenForm="dog" partOfSpeech="n"/><Sense id="s2" synset="dog">
  <SenseRelation relType="antonym" target="s3"/></Sense></LexicalEntry>
<LexicalEntry id="e3"><Lemma writtenForm="cat" partOfSpeech="n"/><Sense id="s3" synset="cat"/></LexicalEntry>
<Synset id="dog" ili="i1" partOfSpeech="n" members="e2 e1"><Definition>it barks</Definition>
  <SynsetRelation relType="hypernym" target="animal"/></Synset><Synset id="cat" partOfSpeech="n"/></Lexicon>
<Lexicon id="d" language="de"><LexicalEntry id="e4"><Lemma writtenForm="Hund" partOfSpeech="n"/>
  <Sense id="s4" synset="dog"/></LexicalEntry></Lexicon></LexicalResource>"""
ONTOLEX = "".join(
    f"@prefix {p}: <{NAMESPACES[p][0]}> ." for p in ("ontolex", "vartrans", "gwa", "rdf", "ili")
)
ONTOLEX += """
<e2> ontolex:canonicalForm [ ontolex:writtenRep "dog"@en ] ; ontolex:sense <s2> .
<e1> ontolex:canonicalForm [ ontolex:writtenRep "hound"@en ] ; ontolex:evokes <dog> .
<e3> ontolex:canonicalForm [ ontolex:writtenRep "cat"@en ] ; ontolex:sense <s3> .
<e4> ontolex:canonicalForm [ ontolex:writtenRep "Hund"@de ] ; ontolex:evokes <dog> .
<s2> ontolex:isLexicalizedSenseOf <dog> . <s3> ontolex:reference <cat> .
[] vartrans:source <s2> ; vartrans:category gwa:antonym ; vartrans:target <s3> .
<dog> gwa:hypernym <animal> ; gwa:partOfSpeech gwa:noun ; gwa:ili ili:i1 ;
  gwa:definition [ rdf:value "it barks" ] .
"""


def write_database(write_file, **overrides):
    return [write_file(name, text) for name, text in (DATABASE | overrides).items()][-1].parent


def test_database_directory_produces_synsets_and_relations(project, write_file):
    (source,) = project.ingest(write_database(write_file)).sources
    assert get_fact_triples(project) == {
        ("dog.n.02", "hypernym", "animal.n.01"),
        ("animal.n.01", "hyponym", "dog.n.02"),
        ("dog.n.02", "derivation", "doggy.s.01"),
    }
    assert source.skipped["pointers to synsets that are not in the folder"] == 1
    dog = get_entity(project, "dog.n.02")
    assert (dog["label"], dog["description"], dog["types"]) == ("dog", "barks", ["noun", "noun.animal"])
    assert dog["synonyms"] == [{"text": "Canis familiaris", "scope": "exact"}]
    hypernym = project.graph().relations.filter(id="hypernym")
    assert hypernym.select("inverse", "transitive", "acyclic").row(0) == ("hyponym", True, True)


@pytest.mark.parametrize(
    ("removed_suffix", "message"), [("00000030", "00000030-n is missing"), ("000 | a cad", "line 4")]
)
def test_truncated_database_is_rejected(project, write_file, removed_suffix, message):
    with pytest.raises(InputError, match=message):
        project.ingest(
            write_database(write_file, **{"data.noun": DATABASE["data.noun"].rpartition(removed_suffix)[0]})
        )


@pytest.mark.parametrize(("name", "text"), [("a.xml", LMF), ("a.ttl", ONTOLEX)])
def test_lmf_and_ontolex_produce_the_same_graph(project, write_file, name, text):
    project.ingest(write_file(name, text))
    assert get_fact_triples(project) == {("dog", "hypernym", "animal"), ("dog", "antonym", "cat")}
    assert project.graph().entities["id"].to_list() == ["animal", "cat", "dog"]
    dog = get_entity(project, "dog")
    assert [dog[key] for key in ("label", "description", "types", "xrefs")] == [
        "dog",
        "it barks",
        ["noun"],
        ["ili:i1"],
    ]
    assert dog["synonyms"] == [{"text": "hound", "scope": "exact"}]
    project.ingest(write_file(name, text), languages=["de"])
    assert project.graph().entities["label"].to_list() == [None, "cat", "Hund"]


@pytest.mark.skipif(not Path("/usr/share/wordnet/data.noun").exists(), reason="install Debian's wordnet-base")
def test_wordnet_3_has_published_synset_count(project):
    project.ingest("/usr/share/wordnet")
    assert project.status().entities == 117_659  # From wnstats(7WN).
    assert get_fact_triples(project, "hyponym") == {
        (tail, "hyponym", head) for head, _, tail in get_fact_triples(project, "hypernym")
    }
    assert ("dog.n.01", "hypernym", "canine.n.02") in get_fact_triples(project, "hypernym")
