"""Options and output formatting that all commands share."""

import inspect
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

import kgbf2
from kgbf2.cli.tables import format_table as format_table
from kgbf2.cli.tables import sanitize_text
from kgbf2.errors import UsageError
from kgbf2.project import Project

SERVED_PROJECT: ContextVar[Project | None] = ContextVar("served_project", default=None)
"""The open project of `kgbf2 serve`, while it runs a forwarded command."""


@dataclass
class GlobalOptions:
    """The options that precede the command name. They are stored in `context.obj`."""

    workspace: Path
    neo4j: str | None
    database: str | None
    json: bool


def _enable_json(context: typer.Context, value: bool) -> None:
    if value:
        context.obj.json = True


JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.", callback=_enable_json)]
"""Allows `--json` after the command name as well as before it."""
ModelNameOption = Annotated[
    str | None, typer.Option("--name", help="The model's name or directory. By default the newest.")
]
DeviceOption = Annotated[
    str, typer.Option("--device", help="cpu, cuda, or auto for CUDA if it is available.")
]
OverwriteOption = Annotated[
    bool, typer.Option("--overwrite", help="Replace a file that kgbf2 did not write, or that was edited.")
]
EncodingOption = Annotated[
    str | None,
    typer.Option(
        "--encoding", metavar="NAME", help="The encoding of text files, if not UTF-8 or Windows-1252."
    ),
]
SeedOption = Annotated[
    int, typer.Option("--seed", help="The random seed. The same seed gives the same result.")
]


def open_project(context: typer.Context) -> Project:
    """Open the project that the global options select. It is closed when the command ends."""
    options: GlobalOptions = context.obj
    return SERVED_PROJECT.get() or context.with_resource(
        kgbf2.open(options.workspace, neo4j=options.neo4j, database=options.database)
    )


def get_arguments(context: typer.Context, *, exclude: Iterable[str] = ()) -> dict[str, Any]:
    """Return the command's parsed parameters, except `json` and `exclude`, as keyword arguments.

    A command whose parameters are named like those of a `Project` method forwards them with this, instead of
    listing them again.
    """
    excluded_names = {"json", *exclude}
    return {name: value for name, value in context.params.items() if name not in excluded_names}


def parse_assignments(assignments: Iterable[str] | None, option: str) -> dict[str, str]:
    """Parse the NAME=VALUE `assignments` of the repeatable `option`."""
    values = {}
    for assignment in assignments or ():
        name, separator, value = assignment.partition("=")
        if not separator:
            raise UsageError(f"Write {option} NAME=VALUE, got {assignment!r}.")
        values[name] = value
    return values


def parse_settings(context: typer.Context, method: Callable[..., object]) -> dict[str, str]:
    """Parse the command's `--set` assignments for `method`. A setting must not name one of its parameters."""
    settings = parse_assignments(context.params["overrides"], "--set")
    flags = {option.name: option.opts[0] for option in context.command.params if option.opts[0][0] == "-"}
    for name in inspect.signature(method).parameters:
        if name in settings:
            remedy = f"Use {flags[name]} instead." if name in flags else "Leave it out."
            raise UsageError(f"--set takes model settings, got {name!r}. {remedy}")
    return settings


def print_result(context: typer.Context, result: object, lines: Iterable[str]) -> None:
    """Print `result` as JSON if `--json` is set, and `lines` otherwise."""
    if "TORCHELASTIC_RUN_ID" in os.environ and os.environ["RANK"] != "0":
        return  # Under torchrun, only rank 0 prints.
    if context.obj.json:
        sys.stdout.buffer.write(msgspec.json.encode(result) + b"\n")
    else:
        for line in lines:
            print(sanitize_text(line))


def format_link(row: Mapping[str, Any]) -> dict[str, str | None]:
    """Return the `head`, `relation` and `tail` cells of `row`, with each term as "label (id)"."""
    return {"head": format_term(row, "head"), "relation": row["relation"], "tail": format_term(row, "tail")}


def format_term(row: Mapping[str, Any], column: str) -> str | None:
    """Return the term in `column` of `row` as "label (id)", or as its id if that is its label."""
    term_id: str | None = row[column]
    label = row[f"{column}_label"]
    return term_id if label == term_id else f"{label} ({term_id})"
