"""The `export` command."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from kgbf2.cli.common import (
    JsonOption,
    OverwriteOption,
    get_arguments,
    open_project,
    print_result,
)
from kgbf2.cli.tables import sanitize_text
from kgbf2.curation.export import ExportedRows
from kgbf2.curation.patches.records import PATCH_FORMATS, ExportedPatch
from kgbf2.errors import UsageError
from kgbf2.results import ExportResult

_FORMAT_HELP = (
    f"The whole graph: tsv, graphml, kgx. Accepted changes: {', '.join(PATCH_FORMATS)}. "
    "Predictions to review in a spreadsheet: sheet. A model's vectors: word2vec. "
    "By default, the one that the suffix of --output implies, or tsv."
)
_MAX_EXAMPLES = 5


def export_file(
    context: typer.Context,
    format: Annotated[str | None, typer.Option("--format", help=_FORMAT_HELP)] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", help="The file, or for kgx a directory. By default, standard output."),
    ] = None,
    weights: Annotated[bool, typer.Option("--weights", help="tsv: add each fact's weight.")] = False,
    ontology: Annotated[
        str | None,
        typer.Option("--ontology", metavar="PREFIX", help="Which ontology to patch, if there are several."),
    ] = None,
    ids: Annotated[
        str | None,
        typer.Option("--ids", metavar="FIRST-LAST", help="Ids for new terms: SO:0009000-SO:0009999."),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Write a patch that fails its consistency check.")
    ] = False,
    unreviewed: Annotated[
        bool, typer.Option("--unreviewed", help="sssom, oaei: add the pending mappings of the review queue.")
    ] = False,
    name: Annotated[
        str | None, typer.Option("--name", help="word2vec: the model. By default, the newest.")
    ] = None,
    binary: Annotated[bool, typer.Option("--binary", help="word2vec: the binary format.")] = False,
    overwrite: OverwriteOption = False,
    json: JsonOption = False,
) -> None:
    """Write the graph, a patch of the accepted changes, or a model's vectors."""
    if output is None and context.obj.json:
        raise UsageError("With --json, the export needs a file of its own. Give --output PATH.")
    options = get_arguments(context, exclude=["output"])
    result = open_project(context).export(output or sys.stdout.buffer, **options)
    sys.stdout.flush()
    if isinstance(result, ExportedPatch):
        for line in format_patch_warnings(result):
            print(sanitize_text(line), file=sys.stderr)
        if not (result.facts or result.new_terms or result.synonyms or result.left_out):
            print("The patch is empty: the sources lack nothing that was accepted.", file=sys.stderr)
            if result.format in ("sssom", "oaei") and not unreviewed:
                print("--unreviewed adds the pending mappings of `kgbf2 align --write`.", file=sys.stderr)
    print_result(context, result, [f"Wrote {format_summary(result)} to {output}."] if output else [])


def format_summary(result: ExportResult) -> str:
    if isinstance(result, ExportedPatch):
        counts = {
            "addition": result.additions,
            "removal": result.removals,
            "new term": len(result.new_terms),
            "synonym": result.synonyms,
        }
        return (
            ", ".join(_format_count(count, noun) for noun, count in counts.items() if count) or "no changes"
        )
    if isinstance(result, ExportedRows):
        return _format_count(result.rows, "vector" if result.format == "word2vec" else "row")
    return _format_count(result.facts, "fact")


def format_patch_warnings(patch: ExportedPatch) -> Iterator[str]:
    changes_by_reason = defaultdict(list)
    for change in patch.left_out:
        fields = filter(None, (change.action, change.head, change.relation, change.tail))
        changes_by_reason[change.reason].append(" ".join(fields))
    for reason, changes in changes_by_reason.items():
        yield f"Left out {_format_count(len(changes), 'change')}: {reason}"
        yield from (f"  {change}" for change in changes[:_MAX_EXAMPLES])
        if omitted := changes[_MAX_EXAMPLES:]:
            yield f"  and {len(omitted):,} more, which --json lists"
    for warning in (*(problem.message for problem in patch.problems), *patch.warnings):
        yield f"warning: {warning}"


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
