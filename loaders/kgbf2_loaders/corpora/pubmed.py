"""Loaders for PubMed titles and abstracts: PubMed XML and MEDLINE tagged text."""

import re
from collections import defaultdict
from collections.abc import Iterator

from kgbf2.reading.input import InputFile
from kgbf2.reading.loader import Match, Report
from kgbf2.reading.xml import get_local_name, get_root_name, iter_elements
from kgbf2_loaders.corpora.batches import join_paragraphs
from kgbf2_loaders.corpora.citations import Citation, parse_date
from kgbf2_loaders.corpora.markup import extract_text, strip_html

_CITATION_TAGS_BY_ROOT = {
    "PubmedArticleSet": ("PubmedArticle", "PubmedBookArticle"),
    "PubmedBookArticleSet": ("PubmedBookArticle",),
    "PubmedArticle": ("PubmedArticle",),
    "MedlineCitationSet": ("MedlineCitation",),
}
_DATE_PARTS = ("Year", "Month", "Day")
_MEDLINE_FIELD = re.compile(r"([A-Z][A-Z0-9]{1,3}) *-(?: (.*)|$)")


def detect_pubmed_xml(file: InputFile) -> Match:
    return Match.CERTAIN if get_root_name(file) in _CITATION_TAGS_BY_ROOT else Match.NO


def read_pubmed_xml(file: InputFile, report: Report) -> Iterator[Citation]:
    """Yield the title and abstract of each citation in `file`, and its deletion notices."""
    if (tags := _CITATION_TAGS_BY_ROOT.get(get_root_name(file) or "")) is None:
        problem = "it is not PubMed XML: expected the root element PubmedArticleSet"
        raise file.error(problem, "Check the file and its --format.")
    latest_date = 0  # A deletion notice has no date, but is at least as recent as the records before it.
    for citation in iter_elements(file, *tags, "DeleteCitation", report=report):
        if get_local_name(citation) == "DeleteCitation":
            for element in citation.iter("{*}PMID"):
                yield Citation(
                    f"PMID:{(element.text or '').strip()}", "", latest_date or None, is_deletion=True
                )
        elif not (pmid := citation.findtext(".//{*}PMID", "").strip()):
            raise file.error("a citation has no PMID", "Download the file again.", citation.sourceline)
        else:
            # A chapter has its own title beside that of its book. A whole book has only the latter.
            titles = list(citation.iter("{*}ArticleTitle")) or list(citation.iter("{*}BookTitle"))
            sections = [*titles, *citation.iterfind(".//{*}Abstract/{*}AbstractText")]
            text = strip_html(
                join_paragraphs(*map(extract_text, sections))
            )  # Some records escape their tags.
            date = parse_date(
                *(citation.findtext(f".//{{*}}DateRevised/{{*}}{part}", "") for part in _DATE_PARTS)
            )
            latest_date = max(latest_date, date or 0)
            yield Citation(f"PMID:{pmid}", text, date)


def detect_medline(file: InputFile) -> Match:
    return Match.CERTAIN if re.search(r"(?m)^PMID- *\d", file.head) else Match.NO


def read_medline(file: InputFile, report: Report) -> Iterator[Citation]:
    """Yield the title and abstract of each record in `file`."""
    record: dict[str, list[str]] = defaultdict(list)
    tag = ""
    for line_number, line in file.lines():
        if match := _MEDLINE_FIELD.fullmatch(line):
            tag, line = match[1], match[2] or ""
            if tag == "PMID" and record:
                yield _convert_medline_record(record)
                record.clear()
        elif not line.strip():
            continue
        if (not match and not line[0].isspace()) or (tag != "PMID" and not record):
            raise file.error(
                "this line is not a field of a MEDLINE record", "Export the file again.", line_number
            )
        record[tag].append(line.strip())
    if record:
        yield _convert_medline_record(record)


def _convert_medline_record(record: dict[str, list[str]]) -> Citation:
    title, abstract = " ".join(record["TI"] or record["BTI"]), " ".join(record["AB"])
    date = "".join(record["LR"][:1])
    return Citation(
        f"PMID:{record['PMID'][0]}",
        strip_html(join_paragraphs(title, abstract)),
        parse_date(date[:4], date[4:6], date[6:8]),
    )
