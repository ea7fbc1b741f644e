"""JATS, BioC, PubMed books, PubTator's types and variants, and `skip_invalid`."""

import json

import pytest

from helpers import get_entity, get_fact_triples, read_documents
from kgbf2.errors import InputError
from kgbf2.graph.schema import CO_OCCURRENCE

OAK = "The oak is a tree of northern woods."
JATS = """<pmc-articleset><article><front><journal-meta><journal-title>Journal</journal-title></journal-meta>
<article-meta><article-id pub-id-type="pmc">5</article-id><article-id pub-id-type="pmid">7</article-id>
<title-group><article-title>On <italic>oaks</italic></article-title></title-group>
<abstract><sec><title>Aim</title><p>We
  count.</p></sec></abstract></article-meta></front>
<body><sec><label>1</label><title>Results</title><p>Oaks grow.<xref ref-type="bibr">3</xref> Elms
[<xref ref-type="bibr">4</xref>] do too<fn><p>A note.</p></fn> (<xref ref-type="fig">Fig. 1</xref>).</p>
<table-wrap><caption><p>Heights</p></caption><table><tr><td>9</td></tr></table></table-wrap></sec></body>
<back><ref-list><ref><article-title>Cited</article-title></ref></ref-list></back></article>
<article><front><article-meta><article-id pub-id-type="pmc">PMC6</article-id></article-meta></front>
<body><p>More.</p></body></article></pmc-articleset>"""
BIOC_XML = """<collection><document><id>7</id>
<passage><offset>0</offset><text>Café</text></passage>
<passage><offset>100</offset><text>Aspirin binds TP53.</text>
<annotation id="1"><infon key="type">Chemical</infon><infon key="MESH">D001241</infon>
<location offset="100" length="7"/><text>Aspirin</text></annotation>
<annotation id="2"><infon key="type">Gene</infon><infon key="identifier">7157</infon>
<location offset="114" length="4"/><text>TP53</text></annotation></passage>
<passage><infon key="type">ref</infon><offset>200</offset><text>Cited</text></passage>
<relation><infon key="type">Bind</infon><node refid="1" role="a"/><node refid="2" role="b"/></relation>
</document></collection>"""
CHEMICAL, GENE = {"type": "Chemical", "identifier": "MESH:D001241"}, {"type": "Gene", "identifier": "7157"}
BIOC_DOCUMENT = {
    "id": "7",
    "passages": [
        {"offset": 0, "text": "Café"},
        {
            "offset": 5,
            "text": "Aspirin binds TP53.",
            "annotations": [
                {"infons": CHEMICAL, "text": "Aspirin", "locations": [{"offset": 5, "length": 7}]},
                {"infons": GENE, "text": "TP53", "locations": [{"offset": 19, "length": 4}]},
            ],
        },
    ],
    "relations": [{"infons": {"type": "Bind", "role1": CHEMICAL, "role2": GENE}}],
}


@pytest.mark.parametrize(
    ("name", "format", "documents"),
    [
        ("44-article.nxml", "jats", [("44-article.nxml:1", f"On oaks\n{OAK}")]),
        ("45-bioc.xml", "bioc", [("PMID:1", OAK)]),
        (
            "64-book.xml",
            "pubmed",
            [("PMID:5", "Aspirin therapy in elderly people"), ("PMID:6", "Warfarin causes bleeding.")],
        ),
    ],
)
def test_minimal_articles_and_books_are_read(cases, name, format, documents):
    assert read_documents(cases / name) == (format, documents)


def test_jats_keeps_prose_and_omits_tables_notes_and_references(write_file):
    assert read_documents(write_file("a.xml", JATS))[1] == [
        ("PMID:7", "On oaks\nAim\nWe count.\nResults\nOaks grow.[3] Elms [4] do too (Fig. 1).\nHeights"),
        ("PMC6", "More."),
    ]


@pytest.mark.parametrize(
    "content",
    [
        BIOC_XML,
        json.dumps({"PubTator3": [BIOC_DOCUMENT]}),
        json.dumps([{"documents": [BIOC_DOCUMENT]}], indent=1),
    ],
    ids=["xml", "pubtator3", "pmc"],
)
def test_bioc_gives_typed_mentions_and_relations(project, write_file, content):
    path = write_file("a.bioc", content)
    assert read_documents(path) == ("bioc", [("PMID:7", "Café\nAspirin binds TP53.")])
    assert not project.ingest(path).sources[0].warnings
    assert get_fact_triples(project) == {
        ("MESH:D001241", name, "NCBIGene:7157") for name in ("Bind", CO_OCCURRENCE)
    }
    assert get_entity(project, "NCBIGene:7157")["types"] == ["Gene"]


def test_variants_of_different_genes_are_distinct_and_typed(project, cases):
    project.ingest(cases / "56-variants.pubtator")
    kras, nras = (f"tmVar:p|SUB|G|12|D;CorrespondingGene:{gene}" for gene in (3845, 4893))
    assert get_fact_triples(project) == {
        ("MESH:D009369", CO_OCCURRENCE, kras),
        ("MESH:D007938", CO_OCCURRENCE, nras),
    }
    assert [get_entity(project, id)["types"] for id in (kras, "MESH:D009369")] == [
        ["ProteinMutation"],
        ["Disease"],
    ]


def test_variant_without_gene_id_belongs_to_the_gene_of_its_article(project, write_file):
    article = "{0}|t|{1} G12D\n{0}\t0\t4\t{1}\tGene\t{0}\n"
    article += "{0}\t5\t9\tG12D\tSequenceVariant\t{2}\n{0}\tCause\t{2}\tD009369\n"
    change = "p|SUB|G|12|D"
    project.ingest(
        write_file("a.txt", article.format(3845, "KRAS", change) + article.format(4893, "NRAS", change))
    )
    assert get_fact_triples(project, "Cause") == {
        (f"{change};CorrespondingGene:{gene}", "Cause", "MESH:D009369") for gene in (3845, 4893)
    }


def test_pubtator_skips_remarks_and_optionally_invalid_lines(project, cases, write_file):
    [result] = project.ingest(cases / "33-extra-row.pubtator").sources
    assert result.read["documents"] == 1
    assert any("line 4" in warning for warning in result.warnings)
    path = write_file("a.txt", "8|t|One\n8\t0\t3\n9|a|Stray\n10|t|Two\n")
    with pytest.raises(InputError, match=r"line 2: .*--skip-invalid"):
        project.ingest(path)
    [result] = project.ingest(path, skip_invalid=True).sources
    assert (result.read["documents"], result.skipped["invalid lines"]) == (2, 2)


def test_skip_invalid_counts_and_names_bad_ntriples_lines(project, cases):
    with pytest.raises(InputError, match=r"line 1: .*--skip-invalid"):
        project.ingest(cases / "30-one-bad-iri.nt")
    [result] = project.ingest(cases / "30-one-bad-iri.nt", skip_invalid=True).sources
    assert (result.facts, result.skipped["invalid statements"]) == (2, 4)
    assert [warning.partition(", line ")[2][0] for warning in result.warnings] == list("1356")


@pytest.mark.parametrize(
    ("name", "content", "invalid_count"),
    [
        ("a.nt", '<x:a> <x:r> <x:b> .\n<x:a> <x:r> "open .\n<x:a> <x:r> <x:c> .\n', 1),
        ("a.ttl", "@prefix x: <x:> .\nx:a x:r x:b , <x:%zz> , x:c .\n", 1),
        ("a.ttl", "@prefix x: <x:> .\nx:a x:r x:b .\nx:d x:r ] x:e ;\n x:r x:f .\nx:a x:r x:c .\n", 1),
        (
            "a.rdf",
            '<r:RDF xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:x="x:"><r:Description '
            'r:about="x:a"><x:r r:resource="x:b"/><x:r r:resource="x:b c"/><x:r r:resource="x:c"/>'
            "</r:Description></r:RDF>",
            1,
        ),
    ],
)
def test_skip_invalid_keeps_the_other_statements(project, write_file, name, content, invalid_count):
    result = project.ingest(write_file(name, content), skip_invalid=True)
    assert {(head, tail) for head, _, tail in get_fact_triples(project)} == {("x:a", "x:b"), ("x:a", "x:c")}
    assert result.skipped["invalid statements"] == invalid_count
