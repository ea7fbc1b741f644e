"""Inline markup never hides a mention, changes a number or joins two sentences."""

import json
from xml.sax.saxutils import escape

import pytest

from helpers import get_fact_triples, read_documents

TEMPLATES = {
    "pubmed": lambda markup: (
        f"<PubmedArticle><PMID>1</PMID><ArticleTitle>{markup}</ArticleTitle></PubmedArticle>"
    ),
    "jats": lambda markup: (
        f"<article><front><article-meta> </article-meta></front><body><p>{markup}</p></body></article>"
    ),
    "jsonl": lambda markup: json.dumps({"text": markup}),
    "wikiextractor": lambda markup: f'<doc id="1">\n{escape(markup)}</doc>',
    "mediawiki": lambda markup: (
        f"<mediawiki><page><id>1</id><revision><text>{escape(markup)}</text></revision></page></mediawiki>"
    ),
}
TEXT_BY_MARKUP = {
    "vitamin D<sub>3</sub> and H<sub>2</sub>O": "vitamin D3 and H2O",
    "Na<sup>+</sup>, Ca<sup>2+</sup> and <sup>14</sup>C": "Na+, Ca2+ and 14C",
    "10<sup>6</sup> in 5 m<sup>2</sup>": "10^6 in 5 m^2",
    "at 10<sup>-3</sup> on the 1<sup>st</sup>": "at 10^-3 on the 1st",
    "asthma<sup>12</sup> and fever<sup><i>3</i>,4</sup>": "asthma[12] and fever[3,4]",
    "in 2019.<sup>3</sup>Sodium": "in 2019.[3] Sodium",
    "BRAF<sup>V600E</sup> and <sup>131</sup>iodine": "BRAF V600E and 131 iodine",
    "<b>Results.</b>The <i>oak</i>s and <i>n</i>-butanol": "Results. The oaks and n-butanol",
    "<b>red</b><i>squirrel</i>": "red squirrel",
    "one<br/>two": "one\ntwo",
}


@pytest.mark.parametrize("format", TEMPLATES)
def test_inline_markup_gives_the_same_text_in_each_format(write_file, format):
    path = write_file("corpus", TEMPLATES[format](" | ".join(TEXT_BY_MARKUP)))
    name, [(_, text)] = read_documents(path)
    assert (name, text.split(" | ")) == (format, list(TEXT_BY_MARKUP.values()))


def test_wiki_references_and_templates_do_not_join_words(write_file):
    markup = (
        "Oaks grow.<ref>Book</ref>[[Elm]]s{{cn}}reach {{convert|5|m|ft}} in 1{{ndash}}2 {{nowrap|wet years}}."
    )
    [(_, text)] = read_documents(write_file("corpus", TEMPLATES["mediawiki"](markup)))[1]
    assert text == "Oaks grow. Elms reach 5 m in 1–2 wet years."


def test_comparisons_and_ampersands_are_not_markup(write_file):
    text = "If a<b and c>d, p<0.05 for List<String> in R&D &notes."
    assert read_documents(write_file("corpus", TEMPLATES["jsonl"](text)))[1][0][1] == text


@pytest.mark.parametrize(
    ("suffix", "pairs"), [("txt", {("ZZ:7", "ZZ:8"), ("ZZ:12", "ZZ:9")}), ("jsonl", {("ZZ:7", "ZZ:8")})]
)
def test_wikiextractor_links_are_not_words(project, cases, suffix, pairs):
    project.ingest(cases / "names.obo", cases / f"05-wikiextractor-links.{suffix}")
    assert {(head, tail) for head, _, tail in get_fact_triples(project)} == pairs


def test_citation_marks_neither_hide_mentions_nor_join_sentences(project, cases, write_file):
    markup = "Vitamin D<sub>3</sub> cures rickets.<sup>1,2</sup> "
    markup += "Sodium<sup>3</sup> causes hypertension.[4] Asthma¹² brings fever."
    project.ingest(cases / "names.obo", write_file("corpus", TEMPLATES["pubmed"](markup)))
    pairs = {(head, tail) for head, _, tail in get_fact_triples(project)}
    assert pairs == {("ZZ:1", "ZZ:2"), ("ZZ:3", "ZZ:4"), ("ZZ:5", "ZZ:6")}
