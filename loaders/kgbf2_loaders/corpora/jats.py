"""Loader for full-text articles in JATS, the XML format of PubMed Central, and for books in BITS."""

import re
from collections.abc import Iterator

from kgbf2.reading.input import InputFile
from kgbf2.reading.loader import Match, Report
from kgbf2.reading.xml import Element, get_root_name, iter_elements
from kgbf2_loaders.corpora.batches import Document, join_paragraphs
from kgbf2_loaders.corpora.markup import extract_text

_ROOT_NAMES = ("article", "articles", "pmc-articleset", "OAI-PMH", "book", "book-part", "book-part-wrapper")
_METADATA_TAG = re.compile(r"<(?:\w+:)?(?:article|journal|book|book-part)-meta[\s>]")
_METADATA_PATHS = ("{*}front/{*}article-meta", "{*}book-part-meta")
_TITLE_PATHS = ("{*}title-group/{*}article-title", "{*}title-group/{*}title", "{*}title-group/{*}subtitle")
_PREFIX_BY_ID_TYPE = {"pmid": "PMID:", "pmc": "PMC", "pmcid": "PMC", "doi": "doi:"}
"""In order of preference."""


def detect_jats(file: InputFile) -> Match:
    is_jats = get_root_name(file) in _ROOT_NAMES and (
        file.suffix == ".nxml" or _METADATA_TAG.search(file.head)
    )
    return Match.CERTAIN if is_jats else Match.NO


def read_jats(file: InputFile, report: Report) -> Iterator[Document]:
    """Yield the title, abstracts, body and figure captions of each article or book chapter in `file`."""
    for number, article in enumerate(iter_elements(file, "article", "book-part", report=report), 1):
        metadata = [element for path in _METADATA_PATHS for element in article.iterfind(path)]
        sections = [
            *(title for element in metadata for path in _TITLE_PATHS for title in element.iterfind(path)),
            *(abstract for element in metadata for abstract in element.iterfind("{*}abstract")),
            # The chapters within a part of a book have been yielded already.
            *(body for body in article.iterfind("{*}body") if body.find("{*}book-part") is None),
            *article.iterfind("{*}floats-group"),
        ]
        report.skip("tables in articles", sum(len(section.findall(".//{*}table")) for section in sections))
        document_id = _find_document_id(metadata) or f"{file.path.name}:{number}"
        yield document_id, join_paragraphs(*map(extract_text, sections))


def _find_document_id(metadata: list[Element]) -> str | None:
    ids = {
        element.get("pub-id-type"): (element.text or "").strip()
        for parent in metadata
        for element in parent.iterfind("{*}article-id")
    }
    for id_type, prefix in _PREFIX_BY_ID_TYPE.items():
        if value := ids.get(id_type):
            return prefix + str(value).removeprefix(prefix)
    return None
