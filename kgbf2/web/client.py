"""Forwards a command line to the workspace's server, without importing the CLI or the Python API."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TextIO, TypedDict

from kgbf2.errors import Kgbf2Error, StoreError
from kgbf2.stores.discovery import ServerRecord, find_server_record
from kgbf2.utils.terminal import get_terminal_width

if TYPE_CHECKING:
    from http.client import HTTPConnection

DEFAULT_WORKSPACE = ".kgbf2"
IDENTIFY_PATH, COMMAND_PATH = "/cli/identify", "/cli/run"
DECISION_COMMANDS = frozenset({"add-term", "decide", "edit-term", "redo", "undo", "withdraw-term"})
"""These take `--curator`, and must not be run twice."""
FORWARDED_COMMANDS = DECISION_COMMANDS | {
    "analogy",
    "decisions",
    "explain",
    "likelihood",
    "place",
    "predict",
    "query",
    "sample",
    "score",
    "sentences",
    "similar",
    "status",
    "typical-pairs",
}
"""The other commands take much longer than their start-up, and need their progress bars and Ctrl-C."""
_LOCAL_ONLY_VARIABLES = ("KGBF2_NO_SERVER", "TORCHELASTIC_RUN_ID")
_IDENTIFY_TIMEOUT_SECONDS = 2


class CommandRequest(TypedDict):
    """A command, with the state of the client's process that its output depends on."""

    workspace: str
    """The workspace's path, as the user wrote it."""
    json: bool
    """Whether `--json` preceded the command's name."""
    name: str
    arguments: list[str]
    working_directory: str
    terminal_width: int | None
    visible_gpus: str | None


def forward_command(arguments: Sequence[str]) -> int | None:
    """Run the command line `arguments` in the workspace's server, and return the exit code.

    Returns None, having printed and changed nothing, if this process has to run the command.
    """
    if any(map(os.environ.get, _LOCAL_ONLY_VARIABLES)):
        return None
    try:
        request = _build_request(arguments)
        record = request and find_server_record(Path(request["workspace"]))
        if request and record and request["name"] in DECISION_COMMANDS:
            from kgbf2.curation.decisions.records import resolve_curator

            # An explicit option comes later, so it takes precedence.
            request["arguments"][:0] = "--curator", resolve_curator(None)
    except (OSError, Kgbf2Error):
        return None
    if not (request and record and (connection := connect_to_server(record))):
        return None
    with closing(connection):
        return _run_remotely(connection, record, request)


def connect_to_server(record: ServerRecord) -> HTTPConnection | None:
    """Return a connection without a timeout, or None unless the server of `record` answers promptly."""
    from http.client import HTTPConnection, HTTPException

    connection = HTTPConnection("127.0.0.1", timeout=_IDENTIFY_TIMEOUT_SECONDS)
    with suppress(OSError, HTTPException, ValueError, OverflowError):
        connection.port = int(record["url"].rpartition(":")[2])
        connection.request("POST", IDENTIFY_PATH, headers=_build_headers(record))
        if connection.getresponse().read() == record["instance"].encode() and connection.sock:
            connection.sock.settimeout(None)
            return connection
    connection.close()
    return None


def _build_request(arguments: Sequence[str]) -> CommandRequest | None:
    """Return None unless `arguments` are a forwarded command, after only `--json` and `--workspace`."""
    workspace, has_json = os.environ.get("KGBF2_WORKSPACE") or DEFAULT_WORKSPACE, False
    remaining = iter(arguments)
    for argument in remaining:
        if argument == "--json":
            has_json = True
        elif argument == "--workspace":
            workspace = next(remaining, "")
        elif argument.startswith("--workspace="):
            workspace = argument.partition("=")[2]
        elif argument in FORWARDED_COMMANDS and "--help" not in arguments:
            return CommandRequest(
                workspace=workspace,
                json=has_json,
                name=argument,
                arguments=list(remaining),
                working_directory=str(Path.cwd()),
                terminal_width=get_terminal_width(),
                visible_gpus=os.environ.get("CUDA_VISIBLE_DEVICES"),
            )
        else:
            break
    return None


def _run_remotely(connection: HTTPConnection, record: ServerRecord, request: CommandRequest) -> int | None:
    """Send `request`, and print the output that the server streams back.

    Each line of the response is `["stdout" or "stderr", bytes as Latin-1]`. The last is `["exit", code]`,
    whose code is null if the server declines the command.
    """
    from http.client import HTTPException

    streams, has_output = {"stdout": sys.stdout, "stderr": sys.stderr}, False
    try:
        connection.request("POST", COMMAND_PATH, json.dumps(request), _build_headers(record))
        response = connection.getresponse()
        if response.status == 400:  # For example, an argument is not valid Unicode.
            return None
        for line in response:
            kind, value = json.loads(line)
            if kind == "exit":
                return None if value is None else int(value)
            has_output = True
            if not _write_output(streams[kind], value.encode("latin-1")):
                return 1
    except (OSError, HTTPException, ValueError):
        pass
    if request["name"] in DECISION_COMMANDS:
        raise StoreError(
            "The server stopped during the command. `kgbf2 decisions --log` shows whether it was recorded."
        )
    if has_output:
        raise StoreError("The server stopped during the command, so the output is incomplete. Run it again.")
    return None


def _write_output(stream: TextIO, content: bytes) -> bool:
    """Write `content` to `stream`. Return False if the stream's reader has exited."""
    try:
        stream.buffer.write(content)
        stream.buffer.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # Or the flush at exit would fail too.
        if isinstance(error, BrokenPipeError):
            return False
        raise StoreError(str(error)) from None
    return True


def _build_headers(record: ServerRecord) -> dict[str, str]:
    return {"Authorization": f"Bearer {record['key']}"}
