"""Loader for PubTator files: titles and abstracts, each followed by rows of mentions and relations."""

import re
from collections.abc import Iterator, Sequence

from kgbf2.reading.input import InputFile
from kgbf2.reading.loader import Batch, IngestOptions, Match, Report
from kgbf2_loaders.corpora.annotated import AnnotatedArticle, convert_articles

_PUBTATOR_START = r"(?m)\A\s*\d+\|t\||^([^\s|]+)\|t\|.*+\s++\1(?:\|a\||\t\d)"
_PASSAGE_LINE = re.compile(r"([^\s|]+)\|(\w+)\|(.*)", re.DOTALL)
_OFFSET = re.compile(r"\d{1,18}")


def detect_pubtator(file: InputFile) -> Match:
    return Match.SPECIAL if re.search(_PUBTATOR_START, file.head) else Match.NO


def read_pubtator(files: Sequence[InputFile], options: IngestOptions, report: Report) -> Iterator[Batch]:
    """Yield the documents, facts and concepts of `files`."""
    articles = (article for file in files for article in _parse_articles(file, options, report))
    return convert_articles(articles, options, report)


def _parse_articles(file: InputFile, options: IngestOptions, report: Report) -> Iterator[AnnotatedArticle]:
    def reject_line(problem: str, remedy: str) -> None:
        if not options.skip_invalid:
            raise file.error(problem, f"{remedy} To skip such lines, pass --skip-invalid.", line_number)
        report.skip("invalid lines")
        report.warn(file.path, f"{problem}, and was skipped", line_number)

    article = None
    for line_number, line in file.lines():
        if not line.strip() or line.startswith("#"):
            continue
        passage, cells = _PASSAGE_LINE.fullmatch(line), [cell.strip() for cell in line.split("\t")]
        if passage and passage[2] == "t":
            if article:
                yield article
            article = AnnotatedArticle(passage[1], [passage[3]])
        elif article is None or article.pmid != (passage[1] if passage else cells[0]):
            reject_line("this line does not follow its article's ID|t|title line", "Fix its id, or move it.")
        elif passage:
            article.passages.append(passage[3])
        elif len(cells) >= 5 and _OFFSET.fullmatch(cells[1]) and _OFFSET.fullmatch(cells[2]):
            concept_ids = cells[5] if len(cells) > 5 else ""
            if warning := article.add_mention(
                int(cells[1]), int(cells[2]), cells[3], cells[4], concept_ids, report
            ):
                report.warn(file.path, warning, line_number)
        elif len(cells) >= 4 and not cells[1].isdecimal() and all(cells[:4]):
            article.relations.append((cells[2], cells[1], cells[3]))
        elif len(cells) == 3 and " " in cells[1] and not cells[1][0].isdecimal():
            # An annotator's remark. A truncated mention or relation has no phrase in this column.
            report.skip("rows of remarks")
            report.warn(
                file.path, "this row is neither a mention nor a relation, and was skipped", line_number
            )
        else:
            remedy = "If the file is truncated, download it again. Otherwise separate the columns with tabs."
            reject_line("this row is neither a mention nor a relation", remedy)
    if article:
        yield article
