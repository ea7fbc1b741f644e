"""Runs, in the server's process, the commands that `kgbf2.web.client` forwards."""

import io
import logging
import os
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperGroup

from kgbf2.cli.common import SERVED_PROJECT, GlobalOptions
from kgbf2.cli.errors import format_error
from kgbf2.errors import Kgbf2Error
from kgbf2.stores.connect import warn_about_unused_local_graph
from kgbf2.utils.terminal import override_terminal_width
from kgbf2.web.api import OutputWriter
from kgbf2.web.client import DECISION_COMMANDS, FORWARDED_COMMANDS, CommandRequest
from kgbf2.web.service import ProjectService

MAX_FILE_BYTES = 32 * 1024
"""A command with a larger input file may run for long, so the client runs it."""
_QUEUE_TIMEOUT_SECONDS = 2


class ForwardedCommandRunner:
    """Runs commands of `group` on `service`, one at a time.

    A command borrows the process's working directory and standard streams. The server's other threads use
    neither: they have absolute paths, and log through a handler that keeps the original stream.
    """

    def __init__(self, group: TyperGroup, service: ProjectService) -> None:
        self._group, self._service = group, service
        self._lock = threading.Lock()

    def run_command(self, request: CommandRequest, write_output: OutputWriter) -> int | None:
        """Run `request` and return its exit code, or return None if the client has to run it."""
        if not self._lock.acquire(timeout=_QUEUE_TIMEOUT_SECONDS):
            return None
        with ExitStack() as stack:
            stack.callback(self._lock.release)
            try:
                stack.enter_context(chdir(request["working_directory"]))
                if not self._is_accepted(request):
                    return None
                project = self._service.get_project()
            except (Kgbf2Error, OSError, typer.TyperException):
                return None  # The client reports the same error, formatted for its terminal.
            stack.callback(SERVED_PROJECT.reset, SERVED_PROJECT.set(project))
            stack.enter_context(override_terminal_width(request["terminal_width"]))
            if request["name"] in DECISION_COMMANDS:
                stack.enter_context(self._service.decision_lock)
            stdout, stderr = stack.enter_context(_redirect_output(write_output))
            stderr.replacement = self._get_path_replacement(request)
            try:
                warn_about_unused_local_graph(project.workspace)
                arguments = [*["--json"] * request["json"], request["name"], *request["arguments"]]
                exit_code = self._group.main(arguments, "kgbf2", standalone_mode=False) or 0
            except (Kgbf2Error, OSError) as error:
                stdout.replacement, exit_code = stderr.replacement, 1
                typer.echo(format_error(error), err=True)
            except Exception:
                logging.getLogger("kgbf2").exception("`kgbf2 %s` failed in the server.", request["name"])
                exit_code = 1
            if request["name"] in DECISION_COMMANDS:
                project.flush_decisions()
            return exit_code

    def _is_accepted(self, request: CommandRequest) -> bool:
        """Return whether `request` is quick, and has the same result here as in the client's process."""
        name, visible_gpus = request["name"], os.environ.get("CUDA_VISIBLE_DEVICES")
        if name not in FORWARDED_COMMANDS or request["visible_gpus"] != visible_gpus:
            return False
        options = GlobalOptions(Path(request["workspace"]), None, None, request["json"])
        parameters = (
            self._group.commands[name].make_context(name, request["arguments"][:], obj=options).params
        )
        is_bulk = name == "predict" and all(parameters[key] is None for key in ("head", "tail", "queries"))
        has_blank_curator = name in DECISION_COMMANDS and not (parameters["curator"] or "").strip()
        if is_bulk or has_blank_curator or parameters.get("exact"):
            return False
        return not any(map(_is_large_or_special_file, _iter_strings(list(parameters.values()))))

    def _get_path_replacement(self, request: CommandRequest) -> tuple[bytes, bytes] | None:
        """Return the server's and the client's path of the workspace, unless an argument has the former."""
        server_path = str(self._service.workspace.path)
        if any(server_path in argument for argument in (request["workspace"], *request["arguments"])):
            return None
        return os.fsencode(server_path), os.fsencode(Path(request["workspace"]))


class _OutputStream(io.RawIOBase):
    """Passes its bytes to `write_bytes`, after substituting the pair `replacement` if that is set."""

    def __init__(self, write_bytes: Callable[[bytes], None]) -> None:
        self.replacement: tuple[bytes, bytes] | None = None
        self._write_bytes = write_bytes

    def writable(self) -> bool:
        return True

    def write(self, buffer: Any, /) -> int:
        content = bytes(buffer)
        self._write_bytes(content.replace(*self.replacement) if self.replacement else content)
        return len(content)


@contextmanager
def _redirect_output(write_output: OutputWriter) -> Iterator[tuple[_OutputStream, _OutputStream]]:
    """Send stdout, stderr and this thread's log records to `write_output`, and yield the two streams."""
    raw_stdout, raw_stderr = (_OutputStream(partial(write_output, name)) for name in ("stdout", "stderr"))
    stdout, stderr = (
        io.TextIOWrapper(
            io.BufferedWriter(raw), "utf-8", "backslashreplace", line_buffering=raw is raw_stderr
        )
        for raw in (raw_stdout, raw_stderr)
    )
    logger, handler = logging.getLogger("kgbf2"), logging.StreamHandler(stderr)
    thread_id = threading.get_ident()
    handler.addFilter(lambda record: record.thread == thread_id)
    with stdout, stderr, redirect_stdout(stdout), redirect_stderr(stderr):
        logger.addHandler(handler)
        try:
            yield raw_stdout, raw_stderr
        finally:
            logger.removeHandler(handler)


def _iter_strings(value: object) -> Iterator[str]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _iter_strings(item)
    elif isinstance(value, str | Path):
        yield str(value)


def _is_large_or_special_file(argument: str) -> bool:
    """Return whether `argument` is a large file, a pipe, or a path such as /dev/stdin that is per process."""
    path = Path(argument).absolute()
    if path.parts[1:2] in (("dev",), ("proc",)):
        return True
    try:
        status = path.stat()
    except (OSError, ValueError):
        return False
    is_small_file = stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_BYTES
    return not (is_small_file or stat.S_ISDIR(status.st_mode))
