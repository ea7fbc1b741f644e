"""Commands for curation: the review page, decisions, evidence and the audit."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from msgspec import structs

from kgbf2.cli.common import (
    DeviceOption,
    EncodingOption,
    JsonOption,
    format_link,
    format_table,
    format_term,
    open_project,
    print_result,
)
from kgbf2.curation.audit import FINDING_KINDS
from kgbf2.curation.decisions.records import (
    RecordedBatch,
    RecordedDecision,
    SheetImportResult,
)
from kgbf2.curation.explanation.records import EntityRef, EvidencePath, Explanation, Reason, TermContext
from kgbf2.errors import UsageError

if TYPE_CHECKING:
    import polars as pl

CuratorOption = Annotated[
    str | None, typer.Option("--curator", envvar="KGBF2_CURATOR", help="Your name or ORCID.")
]
CommentOption = Annotated[str | None, typer.Option("--comment", help="The reason for the decision.")]
NewTermArgument = Annotated[str, typer.Argument(help="A new term, by id or label.")]
_MAX_PRINTED_DECISIONS = 20
_ATTENTION_HINT = "`kgbf2 decisions --attention` shows"


def record_decision(
    context: typer.Context,
    head: Annotated[str | None, typer.Argument(help="By id or label.")] = None,
    relation: Annotated[str | None, typer.Argument()] = None,
    tail: Annotated[str | None, typer.Argument(help="By id or label.")] = None,
    verdict: Annotated[
        str | None,
        typer.Argument(
            help="accept, reject, unsure or remove. move also removes the parents that it replaces."
        ),
    ] = None,
    to_tail: Annotated[
        str | None, typer.Option("--to-tail", help="Accept the link with this tail instead.")
    ] = None,
    to_relation: Annotated[
        str | None, typer.Option("--to-relation", help="Accept it with this relation instead.")
    ] = None,
    file: Annotated[
        Path | None, typer.Option("--file", help="Read verdicts from a spreadsheet instead.")
    ] = None,
    encoding: EncodingOption = None,
    overrule: Annotated[bool, typer.Option("--overrule", help="Override other curators' opinions.")] = False,
    curator: CuratorOption = None,
    comment: CommentOption = None,
    json: JsonOption = False,
) -> None:
    """Record a verdict on a link. Accepted, it becomes a fact. Rejected, it is not proposed again."""
    if file and not (head or to_tail or to_relation or comment):
        result = open_project(context).read_sheet(file, curator=curator, encoding=encoding, overrule=overrule)
        print_result(context, result, _format_sheet_result(result))
    elif head and relation and tail and verdict and not file:
        decision = open_project(context).decide(
            head,
            relation,
            tail,
            verdict,
            to_relation=to_relation,
            to_tail=to_tail,
            curator=curator,
            comment=comment,
            overrule=overrule,
        )
        print_result(context, decision, _format_decision(decision))
    else:
        raise UsageError("Give either HEAD RELATION TAIL VERDICT, or --file with a spreadsheet of verdicts.")


def add_term(
    context: typer.Context,
    label: str,
    definition: Annotated[str | None, typer.Option("--definition", help="The term's definition.")] = None,
    parents: Annotated[
        list[str] | None, typer.Option("--parent", help="By id or label. Can be repeated.")
    ] = None,
    children: Annotated[
        list[str] | None, typer.Option("--child", help="A term to move below it. Can be repeated.")
    ] = None,
    synonyms: Annotated[
        list[str] | None, typer.Option("--synonym", help="An exact synonym. Can be repeated.")
    ] = None,
    relation: Annotated[
        str | None,
        typer.Option("--relation", help="The relation to its parents. By default that of their hierarchy."),
    ] = None,
    id: Annotated[
        str | None,
        typer.Option(
            "--id", help="Its id, if you know it. The id of one of the new terms updates that term."
        ),
    ] = None,
    homonym: Annotated[bool, typer.Option("--homonym", help="Add it even if a term has this name.")] = False,
    curator: CuratorOption = None,
    comment: CommentOption = None,
    json: JsonOption = False,
) -> None:
    """Add a term under a provisional id, which an exported patch replaces with a real one."""
    recorded_batch = open_project(context).add_term(
        label,
        definition,
        parents=parents or (),
        children=children or (),
        synonyms=synonyms or (),
        relation=relation,
        id=id,
        homonym=homonym,
        curator=curator,
        comment=comment,
    )
    print_result(context, recorded_batch, _format_batch(recorded_batch))


def edit_term(
    context: typer.Context,
    term: NewTermArgument,
    label: Annotated[str | None, typer.Option("--label", help="Its new label.")] = None,
    definition: Annotated[
        str | None, typer.Option("--definition", help='Its new definition. "" deletes the definition.')
    ] = None,
    synonyms: Annotated[
        list[str] | None,
        typer.Option("--synonym", help='Replaces its exact synonyms. Can be repeated. "" deletes them.'),
    ] = None,
    homonym: Annotated[bool, typer.Option("--homonym", help="Allow a name that another term has.")] = False,
    curator: CuratorOption = None,
    comment: CommentOption = None,
    json: JsonOption = False,
) -> None:
    """Change the label, definition or synonyms of a term that you added. It keeps its id and its links."""
    if label is None and definition is None and not synonyms and comment is None:
        raise UsageError("Give at least one of --label, --definition, --synonym and --comment.")
    recorded_batch = open_project(context).edit_term(
        term,
        label=label,
        definition=definition,
        synonyms=synonyms or None,
        homonym=homonym,
        curator=curator,
        comment=comment,
    )
    print_result(context, recorded_batch, _format_batch(recorded_batch))


def withdraw_term(
    context: typer.Context,
    term: NewTermArgument,
    overrule: Annotated[
        bool, typer.Option("--overrule", help="Also retract other curators' decisions on it.")
    ] = False,
    curator: CuratorOption = None,
    json: JsonOption = False,
) -> None:
    """Retract a term that you added, with its links. Children return to the parents that they had."""
    recorded_batch = open_project(context).withdraw_term(term, curator=curator, overrule=overrule)
    print_result(context, recorded_batch, _format_batch(recorded_batch))


def undo_batch(
    context: typer.Context,
    batch: Annotated[
        str | None, typer.Argument(help="As `decisions` lists it. By default your latest.")
    ] = None,
    curator: CuratorOption = None,
    json: JsonOption = False,
) -> None:
    """Undo a batch of decisions."""
    recorded_batch = open_project(context).undo(batch, curator=curator)
    print_result(context, recorded_batch, _format_batch(recorded_batch))


def redo_batch(
    context: typer.Context,
    batch: Annotated[
        str | None, typer.Argument(help="As `decisions --log` lists it. By default the one you undid last.")
    ] = None,
    curator: CuratorOption = None,
    json: JsonOption = False,
) -> None:
    """Restore a batch of decisions that was undone."""
    recorded_batch = open_project(context).redo(batch, curator=curator)
    print_result(context, recorded_batch, _format_batch(recorded_batch))


def list_decisions(
    context: typer.Context,
    status: Annotated[
        str | None, typer.Option("--status", help="accepted, rejected, removed, unsure or disputed.")
    ] = None,
    curator: Annotated[str | None, typer.Option("--curator", help="Only this curator's.")] = None,
    attention: Annotated[bool, typer.Option("--attention", help="Only conflicts and flags.")] = False,
    log: Annotated[bool, typer.Option("--log", help="Also what was replaced or undone.")] = False,
    json: JsonOption = False,
) -> None:
    """List decisions, including conflicts between curators and those that a new release supersedes."""
    rows = open_project(context).decisions(status=status, curator=curator, attention=attention, log=log)
    print_result(context, rows.to_dicts(), _format_decisions_table(rows))


def _format_decision(decision: RecordedDecision) -> Iterator[str]:
    head, tail = (format_term(structs.asdict(decision), column) for column in ("head", "tail"))
    link = f"{head} {decision.relation} {tail}" if decision.relation else f"New term {head}"
    if decision.status in ("undone", "redone"):
        yield f"{link}: {decision.status} ({decision.verdict}), now {decision.state}"
    else:
        yield f"{link}: {decision.status}"
    if decision.status == "accepted" and decision.relation and decision.retracted:
        yield f"  It replaces the link to {_join_terms(decision.retracted, decision.retracted_labels)}."
    if decision.moved_from:
        yield f"  Moved from {_join_terms(decision.moved_from, decision.moved_from_labels)}."
    if decision.state == "disputed":
        yield f"  Curators disagree, so it is in no patch. {_ATTENTION_HINT} who; --overrule resolves it."
    if decision.flag:
        yield f"  {decision.flag}"


def _join_terms(ids: list[str], labels: list[str]) -> str:
    return ", ".join(map(str, map(EntityRef, ids, labels)))


def _format_batch(recorded_batch: RecordedBatch) -> Iterator[str]:
    for decision in recorded_batch.decisions[:_MAX_PRINTED_DECISIONS]:
        yield from _format_decision(decision)
    if (omitted_count := len(recorded_batch.decisions) - _MAX_PRINTED_DECISIONS) > 0:
        yield f"And {omitted_count:,} more."


def _format_sheet_result(result: SheetImportResult) -> Iterator[str]:
    counts = ", ".join(f"{count:,} {status}" for status, count in result.recorded.items())
    yield (
        f"Recorded {counts}. `kgbf2 undo {result.batch}` reverts that."
        if counts
        else "Nothing new to record."
    )
    yield f"Recorded before: {result.unchanged:,}. Rows with no verdict: {result.blank:,}."
    if result.superseded:
        yield (
            f"Skipped, because the verdict was changed since: {result.superseded:,}. "
            "To change it back, use `kgbf2 decide` or export a new sheet."
        )
    if result.disputed or result.flagged:
        yield f"Disputed: {result.disputed:,}. Flagged: {result.flagged:,}. {_ATTENTION_HINT} them."


def _format_decisions_table(rows: pl.DataFrame) -> Iterator[str]:
    yield from format_table(
        [
            {
                "status": row["status"],
                **format_link(row) | {"relation": row["relation"] or "(new term)"},
                "curator": row["curator"],
                "time": row["time"][:16].replace("T", " "),
                "batch": row["batch"],
                "note": " ".join(
                    filter(None, ("Disputed." * (row["state"] == "disputed"), row["flag"], row["comment"]))
                ),
            }
            for row in rows.iter_rows(named=True)
        ]
    )


def explain_link(
    context: typer.Context,
    head: str,
    relation: str,
    tail: str,
    scores: Annotated[
        bool,
        typer.Option(
            "--scores/--no-scores", help="Score it with each link model, which takes a few seconds."
        ),
    ] = True,
    via: Annotated[
        list[str] | None,
        typer.Option(
            "--via", metavar="NAME,...", help="Show only paths with these entity types or relations."
        ),
    ] = None,
    json: JsonOption = False,
) -> None:
    """Show the evidence for a link: each model's score and reasons, paths, similar facts and text."""
    via_names = [name.strip() for names in via or () for name in names.split(",") if name.strip()]
    explanation = open_project(context).explain(head, relation, tail, scores=scores, via=via_names)
    print_result(context, explanation.to_rows(), _format_explanation(explanation))


def audit_graph(
    context: typer.Context,
    kind: Annotated[
        list[str] | None, typer.Option("--kind", help=f"Only these: {', '.join(FINDING_KINDS)}.")
    ] = None,
    top: Annotated[int, typer.Option("--top", help="The number of findings of each kind.")] = 100,
    device: DeviceOption = "auto",
    json: JsonOption = False,
) -> None:
    """Find implausible facts, likely duplicate terms, cycles, disjointness violations and redundant links."""
    kinds = kind and [name.strip() for names in kind for name in names.split(",")]
    rows = open_project(context).audit(kinds or None, top=top, device=device).to_dicts()
    print_result(context, rows, _format_findings(rows))


def _format_findings(rows: list[dict[str, Any]]) -> Iterator[str]:
    for kind, group in groupby(rows, itemgetter("kind")):
        yield kind.capitalize()
        for row in group:
            head, tail = (EntityRef(row[column], row[f"{column}_label"]) for column in ("head", "tail"))
            score = "" if row["score"] is None else f"{row['score']:.2f}  "
            yield f"  {score}{head}  {row['relation']}  {tail}"
            yield f"      {' ' * len(score)}{row['reason']}"
    if not rows:
        yield "Nothing to report."


def _format_explanation(explanation: Explanation) -> Iterator[str]:
    yield from _format_term(explanation.head)
    yield f"  {explanation.relation}"
    yield from _format_term(explanation.tail)
    scores = [
        {
            "model": model_score.model,
            "score": model_score.score,
            "probability": model_score.probability,
            "": "learned it" * model_score.learned,
        }
        for model_score in explanation.scores
    ]
    sections = {
        "Notes": explanation.notes,
        "Models": list(format_table(scores)) if scores else [],
        **{
            f"Reasons of {model}": [line for reason in reasons for line in _format_reason(reason)]
            for model, reasons in groupby(explanation.reasons, attrgetter("model"))
        },
        "The head already has": [f"{link.relation}  {link.tail}" for link in explanation.existing],
        "Paths": [line for path in explanation.paths for line in _format_path(path)],
        "Similar facts": [f"{fact.head}  {fact.relation}  {fact.tail}" for fact in explanation.similar],
        "Sentences": [
            f"{sentence.sentence}  [{sentence.document}{', perhaps in another sense' * sentence.ambiguous}]"
            for sentence in explanation.sentences
        ],
        "PMIDs": [", ".join(explanation.pmids)] if explanation.pmids else [],
    }
    for title, lines in sections.items():
        if lines:
            yield from ("", title, *(f"  {line}" for line in lines))
    if not any(sections.values()):
        yield from ("", "No path, similar fact or text connects them.")


def _format_term(term: TermContext) -> Iterator[str]:
    yield str(EntityRef(term.id, term.label))
    if term.description:
        yield f"    {term.description}"
    if term.parents:
        yield f"    Under: {', '.join(parent.label for parent in term.parents)}"


def _format_reason(reason: Reason) -> Iterator[str]:
    weight = "" if reason.weight is None else f"{reason.weight:+.1f}  "
    yield weight + reason.text
    for fact in reason.facts:
        yield f"{' ' * len(weight)}  {fact.head.label}  {fact.relation}  {fact.tail.label}"


def _format_path(path: EvidencePath) -> Iterator[str]:
    """Yield the path with its weight and its links' counts, and then the PMIDs of each link that has some."""
    has_counts = any(support.count > 1 for support in path.support)
    steps, citations = [path.terms[0].label], []
    for link, support, term in zip(path.links, path.support, path.terms[1:], strict=True):
        relation = f"{link.relation} ({support.count:,})" if has_counts else link.relation
        steps.append(f"-{relation}-> {term.label}" if link.tail == term else f"<-{relation}- {term.label}")
        if support.pmids:
            citations.append(
                f"{link.head.label} {link.relation} {link.tail.label}: PMID {', '.join(support.pmids)}"
            )
    weight = "" if path.weight is None else f"{path.weight:+.2f}  "
    yield weight + " ".join(steps)
    yield from (f"{' ' * len(weight)}  {citation}" for citation in citations)
