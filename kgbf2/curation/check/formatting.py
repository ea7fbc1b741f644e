"""The text and Markdown forms of a `CheckReport`."""

import re
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from pathlib import PurePath

from kgbf2.curation.check.records import ADVICE, TITLES_BY_KIND, CheckFinding, CheckReport
from kgbf2.curation.explanation.records import EntityRef

_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>|~&$#!]|:(?=//)|(?<=www)\.")


def format_text(report: CheckReport, top: int | None = None) -> Iterator[str]:
    """Yield the lines of `report`, with at most `top` findings of each severity and kind."""
    yield f"From {report.base} to {report.new}: {_describe_change(report)}"
    for title, findings in _group_findings(report):
        yield from ("", title)
        for finding in findings[:top]:
            yield f"  - {'  '.join(_list_subject_parts(finding))}"
            yield f"    {finding.reason}"
        if top is not None and len(findings) > top:
            yield f"  And {len(findings) - top:,} more. --top or --json lists them."
    yield ""
    yield from (f"Note: {note}" for note in report.notes)
    yield _describe_outcome(report)


def format_markdown(report: CheckReport, top: int | None = None) -> Iterator[str]:
    """Like `format_text`, as GitHub Flavored Markdown in which text from the files has no markup."""
    yield f"## Check of {escape_markdown(PurePath(report.new).name)}"
    yield from ("", f"**{_describe_outcome(report)}** {_describe_change(report)}")
    for title, findings in _group_findings(report):
        yield from ("", f"### {title}", "", "| Term or link | Reason |", "|---|---|")
        for finding in findings[:top]:
            parts = list(map(escape_markdown, _list_subject_parts(finding)))
            if finding.relation:
                parts[1] = f"*{parts[1]}*"
            yield f"| {' '.join(parts)} | {escape_markdown(finding.reason)} |"
        if top is not None and len(findings) > top:
            yield from ("", f"And {len(findings) - top:,} more.")
    for note in report.notes:
        yield from ("", f"Note: {escape_markdown(note)}")


def escape_markdown(text: str) -> str:
    r"""Return `text` on one line, so that Markdown shows it literally and GitHub notifies no `@name`.

    >>> print(escape_markdown("a|b\n<i> @editor"))
    a\|b \<i\> @<!-- -->editor
    """
    escaped = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(text.split()))
    return re.sub(r"([@#])(?=\w)", r"\1<!-- -->", escaped)


def _group_findings(report: CheckReport) -> Iterator[tuple[str, list[CheckFinding]]]:
    for (severity, kind), group in groupby(report.findings, attrgetter("severity", "kind")):
        findings = list(group)
        yield f"{severity.capitalize()}: {TITLES_BY_KIND[kind].lower()} ({len(findings):,})", findings


def _list_subject_parts(finding: CheckFinding) -> list[str]:
    head = str(EntityRef(finding.head, finding.head_label))
    if finding.tail is None:
        return [head]
    return [head, finding.relation or "and", str(EntityRef(finding.tail, finding.tail_label or finding.tail))]


def _describe_change(report: CheckReport) -> str:
    return (
        f"{_format_count(report.terms_added, 'term')} added and {report.terms_retired:,} retired, "
        f"{_format_count(report.links_added, 'link')} added and {report.links_removed:,} removed."
    )


def _describe_outcome(report: CheckReport) -> str:
    counts = [
        _format_count(count, "suggestion" if severity == ADVICE else severity)
        for severity, count in report.counts.items()
        if count or severity != ADVICE
    ]
    return f"{'Passed' if report.passed else 'Failed'}: {', '.join(counts)}."


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
