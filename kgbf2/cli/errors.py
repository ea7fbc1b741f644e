"""The output of failed commands: a message on stderr and, with `--json`, a JSON object on stdout."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any, NoReturn

import msgspec
import typer
from typer.core import TyperGroup

from kgbf2.cli.tables import sanitize_text
from kgbf2.errors import InputError, Kgbf2Error, UsageError

_HAS_JSON_FLAG = "kgbf2.has_json_flag"


class JsonErrorGroup(TyperGroup):
    """A command group that prints an expected error as JSON if the arguments contain `--json`.

    The error is raised again, so that stderr and the exit status do not depend on `--json`.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # Parsing may fail before it reaches the flag.
        ctx.meta[_HAS_JSON_FLAG] = _has_json_flag(args)
        with _print_errors_as_json(enabled=ctx.meta[_HAS_JSON_FLAG]):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with _print_errors_as_json(enabled=ctx.meta[_HAS_JSON_FLAG]):
            return super().invoke(ctx)


def format_error(error: Kgbf2Error | OSError) -> str:
    """Return the text that `error` prints on stderr."""
    return "error: " + "\n".join(map(sanitize_text, _get_message(error).splitlines()))


def exit_with_error(error: Kgbf2Error, arguments: list[str]) -> NoReturn:
    """Report `error` as the command line `arguments` would, and exit with status 1."""
    if _has_json_flag(arguments):
        _print_error_as_json(error)
    sys.exit(format_error(error))


def _has_json_flag(arguments: list[str]) -> bool:
    return "--json" in takewhile("--".__ne__, arguments)


def _print_error_as_json(error: Exception) -> None:
    sys.stdout.buffer.write(msgspec.json.encode({"error": _describe_error(error)}) + b"\n")


def _get_message(error: Exception) -> str:
    if isinstance(error, typer.TyperException):
        return error.format_message()
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error)


def _describe_error(error: Exception) -> dict[str, object]:
    """Return the `type` and `message` of `error`, and the `path` and `line` that it refers to, or None."""
    path, line = None, None
    if isinstance(error, OSError):
        error_type: type = OSError
        path = error.filename
    elif isinstance(error, Kgbf2Error):
        error_type = next(base for base in type(error).__mro__ if base.__module__ == Kgbf2Error.__module__)
    else:
        error_type = UsageError
    if isinstance(error, InputError):
        path, line = error.path, error.line
    return {
        "type": error_type.__name__,
        "message": _escape_surrogates(_get_message(error)),
        "path": None if path is None else _escape_surrogates(str(path)),
        "line": line,
    }


def _escape_surrogates(text: str) -> str:
    """Escape the surrogates of an undecodable argument or file name, which JSON cannot encode."""
    return text.encode(errors="backslashreplace").decode()


@contextmanager
def _print_errors_as_json(*, enabled: bool) -> Iterator[None]:
    try:
        yield
    except (Kgbf2Error, OSError, typer.TyperException) as error:
        if enabled and not isinstance(error, BrokenPipeError):
            _print_error_as_json(error)
        raise
