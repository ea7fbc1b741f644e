"""Loaders for text corpora: plain text, JSON, Wikipedia, PubMed, JATS, PubTator and BioC."""

from kgbf2.reading.loader import Loader
from kgbf2_loaders.corpora import bioc, jats, json_documents, plain_text, pubmed, pubtator, wikipedia
from kgbf2_loaders.corpora.batches import make_batch_reader
from kgbf2_loaders.corpora.citations import make_citation_reader

LOADERS = (
    Loader("text", "Plain text", plain_text.detect_text, plain_text.read_text),
    Loader(
        "jsonl",
        "Documents as JSON Lines",
        json_documents.detect_jsonl,
        make_batch_reader(json_documents.read_jsonl),
    ),
    Loader(
        "json-documents",
        "Documents in one JSON value",
        json_documents.detect_json,
        make_batch_reader(json_documents.read_json),
    ),
    Loader(
        "wikiextractor",
        "WikiExtractor's <doc> files",
        wikipedia.detect_wikiextractor,
        make_batch_reader(wikipedia.read_wikiextractor),
    ),
    Loader(
        "mediawiki",
        "MediaWiki XML dumps",
        wikipedia.detect_mediawiki,
        make_batch_reader(wikipedia.read_mediawiki),
    ),
    Loader("pubmed", "PubMed XML", pubmed.detect_pubmed_xml, make_citation_reader(pubmed.read_pubmed_xml)),
    Loader(
        "medline", "MEDLINE tagged text", pubmed.detect_medline, make_citation_reader(pubmed.read_medline)
    ),
    Loader(
        "jats", "JATS articles, as from PubMed Central", jats.detect_jats, make_batch_reader(jats.read_jats)
    ),
    Loader(
        "pubtator",
        "PubTator, with its mentions and relations",
        pubtator.detect_pubtator,
        pubtator.read_pubtator,
    ),
    Loader("bioc", "BioC XML or JSON, with its mentions and relations", bioc.detect_bioc, bioc.read_bioc),
)
