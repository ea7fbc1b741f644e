"""The `apply` command."""

import re
import sys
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
from kgbf2.cli.exports import format_patch_warnings, format_summary
from kgbf2.cli.tables import sanitize_text
from kgbf2.curation.editing.records import AppliedChanges

_MAX_LISTED_TERMS = 20


def apply_changes(
    context: typer.Context,
    file: Annotated[
        Path,
        typer.Argument(
            help="An ontology in OBO, functional syntax, RDF/XML or Turtle, or a table of triples."
        ),
    ],
    output: Annotated[
        Path | None, typer.Option("--output", help="Write the result here, and leave FILE as it is.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the diff, and write nothing.")] = False,
    ids: Annotated[
        str | None,
        typer.Option(
            "--ids",
            metavar="FIRST-LAST",
            help="Ids for new terms: SO:0009000-SO:0009999. By default, the next ones in the file's pattern.",
        ),
    ] = None,
    provenance: Annotated[
        bool,
        typer.Option("--provenance/--no-provenance", help="Record the curator and the date in the file."),
    ] = True,
    reapply: Annotated[
        bool, typer.Option("--reapply", help="Also apply the changes that the file had and has lost again.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Apply changes that fail the consistency check.")
    ] = False,
    overwrite: OverwriteOption = False,
    json: JsonOption = False,
) -> None:
    """Write the accepted changes into the ontology's own file, changing only the lines that it must."""
    result = open_project(context).apply(file, **get_arguments(context, exclude=["file"]))
    for line in format_patch_warnings(result):
        print(sanitize_text(line), file=sys.stderr)
    if dry_run and not context.obj.json:
        # A terminal would interpret control characters, but `patch` needs the exact text.
        diff = (
            re.sub(r"[^\t\n\r]+", lambda match: sanitize_text(match[0]), result.diff)
            if sys.stdout.isatty()
            else result.diff
        )
        print(diff, end="", flush=True)
        for line in _format_result(result):
            print(sanitize_text(line), file=sys.stderr)
    else:
        print_result(context, result, _format_result(result))


def _format_result(result: AppliedChanges) -> Iterator[str]:
    if result.diff and result.dry_run:
        yield f"Would apply {format_summary(result)} to {result.path}. Nothing was written."
    elif result.diff:
        yield f"Applied {format_summary(result)} to {result.output}."
    else:
        yield f"There is nothing {'else ' * bool(result.left_out)}to apply to {result.path}."
    if ids := list(result.new_terms.values()):
        yield f"New ids: {', '.join(ids[:_MAX_LISTED_TERMS])}{', ...' * (len(ids) > _MAX_LISTED_TERMS)}"
    if any("has since" in change.reason for change in result.left_out):
        yield "If the file was only rolled back, apply its earlier changes again with --reapply."
    if result.ingested:
        yield f"The workspace now has this version of {Path(result.path).name}."
    elif result.output and not result.diff:
        yield f"Wrote an unchanged copy to {result.output}."
    elif result.output:
        yield "The changes stay pending in the workspace until you ingest a file that has them."
