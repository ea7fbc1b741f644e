"""The `check` command, which compares two versions of a file and needs no workspace."""

from pathlib import Path
from typing import Annotated

import typer

import kgbf2
from kgbf2.cli.common import DeviceOption, EncodingOption, JsonOption, SeedOption, print_result
from kgbf2.curation.check.formatting import format_markdown, format_text
from kgbf2.errors import UnknownNameError

_FORMATS = ("text", "markdown", "json")


def check_change(
    context: typer.Context,
    base: Annotated[Path, typer.Argument(help="The file before the change.")],
    new: Annotated[Path, typer.Argument(help="The file after the change.")],
    imports: Annotated[
        list[Path] | None,
        typer.Option("--import", metavar="FILE", help="A file that the ontology imports. Can be repeated."),
    ] = None,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(
            "--fail-on",
            metavar="NAMES",
            help="What fails: error (the default), warning, advice, never, or kinds such as cycle,orphan.",
        ),
    ] = None,
    format: Annotated[str, typer.Option("--format", help="text, markdown or json.")] = "text",
    top: Annotated[
        int, typer.Option("--top", min=1, help="The number of findings of each kind, except in JSON.")
    ] = 20,
    advice: Annotated[
        bool, typer.Option("--advice", help="Also ask a model about the new links. The first run trains it.")
    ] = False,
    cache: Annotated[
        Path | None,
        typer.Option(
            "--cache", metavar="DIRECTORY", help="Holds that model. By default ~/.cache/kgbf2/check."
        ),
    ] = None,
    time_limit: Annotated[
        float | None, typer.Option("--time-limit", help="Train it for about this many seconds.")
    ] = None,
    seed: SeedOption = 0,
    device: DeviceOption = "auto",
    input_format: Annotated[
        str | None, typer.Option("--input-format", help="The format of the files, if it is not detected.")
    ] = None,
    languages: Annotated[
        list[str] | None, typer.Option("--language", help="The language of the labels. By default en.")
    ] = None,
    transitive: Annotated[
        list[str] | None,
        typer.Option("--transitive", metavar="RELATION", help="Declare this relation of a table transitive."),
    ] = None,
    encoding: EncodingOption = None,
    json: JsonOption = False,
) -> None:
    """Find the errors that a change to an ontology file introduces, as in a pull request."""
    if (format := format.lower()) not in _FORMATS:
        raise UnknownNameError.among("report format", format, _FORMATS)
    context.obj.json |= format == "json"
    report = kgbf2.check(
        base,
        new,
        imports=imports or (),
        fail_on=fail_on or "error",
        advice=advice,
        cache=cache,
        time_limit=time_limit,
        seed=seed,
        device=device,
        format=input_format,
        languages=languages or ("en",),
        transitive=transitive or (),
        encoding=encoding,
    )
    print_result(context, report, (format_markdown if format == "markdown" else format_text)(report, top))
    if not report.passed:
        raise typer.Exit(1)
