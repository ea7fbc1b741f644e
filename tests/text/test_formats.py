"""The corpus loaders: format detection, documents and errors."""

import gzip
import json
import textwrap

import pytest

from helpers import get_entity, get_fact_triples, read_documents
from kgbf2.errors import InputError
from kgbf2.reading.input import InputFile
from kgbf2.reading.registry import detect_loader

TITLE, BODY = "Café dogs", "They bark & run."
TEXT = f"{TITLE}\n{BODY}"
FILES = {
    "jsonl": (json.dumps({"id": "007", "title": TITLE, "text": BODY}) + "\n\n", "007"),
    "json-documents": (json.dumps({"007": {"QUESTION": TITLE, "CONTEXTS": [BODY]}}, indent=1), "007"),
    "wikiextractor": (
        f'<doc id="007" url="?curid=1" title="A > B">\n{TITLE}\nThey bark &amp; run.</doc>\n',
        "007",
    ),
    "mediawiki": (
        f"""<mediawiki xmlns="http://www.mediawiki.org/xml/export-0.10/">
        <page><title>Hound</title><ns>0</ns><id>1</id><redirect title="Dog"/></page>
        <page><title>Talk:Dog</title><ns>1</ns><id>2</id><revision><text>Hello</text></revision></page>
        <page><title>{TITLE}</title><ns>0</ns><id>007</id><revision><text>Old</text></revision>
        <revision><id>9</id><text>{{{{Infobox|a=b}}}}
They '''[[Bark (sound)|bark]]''' &amp; run.&lt;ref&gt;Book&lt;/ref&gt;
[[Category:Dogs]]</text></revision></page></mediawiki>""",
        "007",
    ),
    "pubmed": (
        """<PubmedArticleSet><PubmedArticle><MedlineCitation><PMID>7</PMID><Article>
        <ArticleTitle>Café <i>dogs</i></ArticleTitle>
        <Abstract><AbstractText Label="AIM">They bark
        &amp; run.</AbstractText><CopyrightInformation>Ours</CopyrightInformation></Abstract></Article>
        <CommentsCorrections><PMID>8</PMID></CommentsCorrections></MedlineCitation></PubmedArticle>
        <DeleteCitation><PMID>9</PMID></DeleteCitation></PubmedArticleSet>""",
        "PMID:7",
    ),
    "medline": (
        f"\nPMID- 7\nTI  - {TITLE}\nAB  - They bark \n      & run.\nAD  - Far\n      away\n",
        "PMID:7",
    ),
    "pubtator": (f"7|t|{TITLE}\n7|a|{BODY}\n\n", "PMID:7"),
}


@pytest.mark.parametrize("format", FILES)
@pytest.mark.parametrize(
    "encode",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
    ],
)
def test_each_format_is_detected_by_content_and_read(write_file, format, encode):
    content, id = FILES[format]
    assert read_documents(write_file("corpus.gz", gzip.compress(encode(content)))) == (format, [(id, TEXT)])


@pytest.mark.parametrize("format", ["jsonl", "json-documents", "wikiextractor", "mediawiki", "pubmed"])
def test_truncated_file_is_rejected(project, write_file, format):
    with pytest.raises(InputError):
        project.ingest(write_file("corpus", FILES[format][0][:-6]))
    assert not project.status().sources


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ('<doc id="1">\nOne\n<doc id="2">\nTwo\n</doc>\n', 5),
        ('{"text": "One"}\n{"text": "Two"}\n{"text": \n', 3),
        ("PMID- 1\nTI  - One\nstray\n", 3),
        ("My export of today.\nPMID- 1\nTI  - One.\n", 1),
        ("1|t|One\n2|a|Two\n", 2),
        ("1|t|One\n1\t0\t3\n", 2),
    ],
)
def test_invalid_line_error_reports_line_number(project, write_file, content, line):
    with pytest.raises(InputError, match=f"line {line}:"):
        project.ingest(write_file("corpus.txt", content))


@pytest.mark.parametrize("value", [[{"text": BODY}], {"documents": [{"Body": BODY}]}, {"text": BODY}])
def test_json_array_wrapper_and_single_record_are_read(write_file, value):
    assert read_documents(write_file("a.json", json.dumps(value, indent=1)))[1] == [("a.json:1", BODY)]


def test_records_without_text_are_counted_as_skipped(project, write_file):
    result = project.ingest(write_file("a.jsonl", '{"text": "Dogs bark."}\n{"id": 1}\n[1]\n{"text": " "}\n'))
    assert sorted(result.skipped.values()) == [1, 2]


def test_only_hard_wrapped_lines_are_joined(write_file):
    paragraph = "The heart failure of the dog was slow to show itself, and slower still to mend. " * 6
    wrapped = textwrap.fill(paragraph, 70)
    _, documents = read_documents(write_file("a.txt", f"Title\n{wrapped}\n\n{wrapped}\n"))
    assert [text for _, text in documents] == ["Title", paragraph.strip(), paragraph.strip()]
    lines = ["the dog barks at the cat", "a cat sleeps", "birds sing in the tall trees all day"]
    assert read_documents(write_file("b.txt", "\n".join(lines)))[1] == [
        (f"b.txt:{n}", line) for n, line in enumerate(lines, 1)
    ]


@pytest.mark.parametrize(
    "content",
    [
        "Dogs bark, cats purr, birds sing.\nFish swim, frogs hop, bees hum.\n",
        "Dogs chase cats.\nCats chase mice.\nMice eat cheese.\n",
        "A stray \x00 is in this note. " + "The rest is fine. " * 9,
        "“Take 1,25-dihydroxyvitamin D,” she said, “and rest.”",
        "\tAn indented paragraph.\n\tIt cost 1,000 pounds.\n",
        "狗在院子里追一只猫\n猫爬到了一棵大树上\n",
    ],
)
def test_prose_is_detected_as_text(write_file, content):
    assert read_documents(write_file("a.txt", content))[0] == "text"


@pytest.mark.parametrize(
    "content",
    [
        *(
            separator.join("abcdefg") + "\n" + separator.join("1234567")
            for separator in ("\t", ",", ";", "|", ", ")
        ),
        "dog is_a animal\ncat is_a animal\n",
        "1,dog,It is a pet.\n2,cat,It is a pet too.\n",
        "dog\ncat\nfish\n",
        "# An ontology. Read it.\n@prefix ex: <http://example.org/> .\nex:a ex:b ex:c .\n",
        "ex:dog ex:chases ex:cat .\nex:cat ex:chases ex:mouse .\n",
        "Prefix: ex: <http://example.org/>\nClass: ex:Dog\n    SubClassOf: ex:Animal\n",
        "[Term]\nid: X:1\nname: a dog that barks.\n",
        "<html><body>Dogs bark.</body></html>",
        '{"head": "dog", "relation": "is_a", "tail": "pet", "text": "A dog is a pet."}\n',
        "%PDF-1.4\n\x00\x01 Dogs bark.",
    ],
)
def test_tables_and_ontologies_are_not_detected_as_text(write_file, content):
    match, loader = detect_loader(InputFile(write_file("a.txt", content)))
    assert not match or loader.name not in ("text", *FILES)


PUBTATOR = """\
7|t|Café aspirin and TP53.
7|a|Mice had visual or auditory loss. Aspirin helped ache.
7\t5\t12\taspirin\tChemical\tD001241
7\t17\t21\tTP53\tGene\t7157
7\t23\t27\tMice\tSpecies\t10090
7\t32\t55\tvisual or auditory loss\tDisease\tOMIM:123|C0001206
7\t58\t65\tAspirin\tChemical\tMESH:D001241
7\t72\t76\tache\tDisease\t-1
7\tBind\tD001241\t7157\tNovel
"""


def test_pubtator_uses_annotated_mentions_and_relations(
    project, write_file, get_pair_weights, write_ontology
):
    project.ingest(write_ontology({"X:1": "café", "X:2": "helped"}))
    [result] = project.ingest(write_file("a.txt", PUBTATOR)).sources
    assert set(get_pair_weights(project)) == {
        ("MESH:D001241", "NCBIGene:7157"),
        ("NCBITaxon:10090", "OMIM:123"),
        ("NCBITaxon:10090", "UMLS:C0001206"),
        ("OMIM:123", "UMLS:C0001206"),
    }
    assert get_fact_triples(project, "Bind") == {("MESH:D001241", "Bind", "NCBIGene:7157")}
    assert project.graph().scan_evidence().filter(relation="Bind").collect()["document"].to_list() == [
        "PMID:7"
    ]
    assert result.skipped == {"mentions with no concept id": 1}
    assert ["line 7" in warning for warning in result.warnings] == [True]
    assert (
        get_entity(project, "NCBIGene:7157")["text_only"],
        get_entity(project, "OMIM:123")["text_only"],
    ) == (
        False,
        True,
    )


def test_mentions_only_skips_relation_rows(project, write_file, get_pair_weights):
    result = project.ingest(write_file("a.txt", PUBTATOR), mentions_only=True)
    assert result.facts == len(get_pair_weights(project)) == 4
    assert sum(result.skipped.values()) == 2


@pytest.mark.parametrize(
    ("path", "format", "document_count"),
    [
        ("biomed/ncbi-disease/NCBItestset_corpus.txt", "pubtator", 100),
        ("biomed/medmentions-sample.pubtator.txt", "pubtator", 3),
        ("biomed/craft-articles.jsonl.gz", "jsonl", 84),
        ("biomed/pubmed/pubmedsample19n0001.xml.gz", "pubmed", 176),
        ("biomed/pubmed/pubmedqa-labelled.json.gz", "json-documents", 1000),
        ("biomed/pubmed/medline-format-sample.txt", "medline", 4),
    ],
)
def test_real_corpora_have_expected_format_and_document_count(real_data, path, format, document_count):
    name, documents = read_documents(real_data / path)
    assert (name, len(documents)) == (format, document_count)


def test_bc5cdr_matches_published_counts(project, real_data):
    [result] = project.ingest(real_data / "biomed/bc5cdr").sources
    assert (result.read["documents"], result.read["relation rows"]) == (1500, 3116)
    assert len(get_fact_triples(project, "CID")) == 2434
