"""Fault injection: the real command line in a child process that is killed or runs out of disk space.

The children are forked from a server that has imported the large libraries, so they start quickly.
"""

import itertools
import multiprocessing
import os
import resource
import signal
import sys
import threading
from dataclasses import dataclass

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["torch", "numba", "polars", "pyarrow", "scipy.sparse", "neo4j", "typer", "pytest"]
)
_FILE_WRITE_EVENTS = {"os.rename", "os.remove", "os.mkdir", "os.rmdir"}
_CYPHER_WRITE_KEYWORDS = ("CREATE", "MERGE", "SET", "DELETE")


@dataclass(frozen=True)
class CommandResult:
    killed: bool
    error: str | None = None
    """The command's error message. An uncaught exception fails the test instead."""
    write_count: int = 0
    """The number of writes to the workspace or the server."""


def run_command(workspace, arguments, *, kill_at=None, delay=0.0, max_file_bytes=None):
    """Run the command line `arguments` on `workspace` in a child process, and return a `CommandResult`.

    The child gets SIGKILL `delay` seconds after the write with the index `kill_at` begins. A write fails if
    it makes a file larger than `max_file_bytes`.
    """
    parent_pipe, child_pipe = _CONTEXT.Pipe()
    child_arguments = (
        child_pipe,
        dict(os.environ),
        str(workspace),
        list(map(str, arguments)),
        kill_at,
        delay,
        max_file_bytes,
    )
    process = _CONTEXT.Process(target=_run_child, args=child_arguments)
    process.start()
    process.join(300)
    timed_out = process.is_alive()
    process.kill()
    assert not timed_out
    if parent_pipe.poll():
        result = parent_pipe.recv()
        assert isinstance(result, CommandResult), result
        return result
    assert process.exitcode == -signal.SIGKILL
    return CommandResult(killed=True)


def _run_child(pipe, environment, workspace, arguments, kill_at, delay, max_file_bytes):
    import traceback

    from kgbf2.cli import main

    os.environ.update(environment)
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    write_counter = itertools.count()

    def on_write():
        if next(write_counter) == kill_at:
            if delay:
                threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL)).start()
            else:
                os.kill(os.getpid(), signal.SIGKILL)

    _watch_files(workspace, on_write)
    _watch_server(on_write)
    if max_file_bytes is not None:
        sys.dont_write_bytecode = True
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    sys.argv = ["kgbf2", "--workspace", workspace, *arguments]
    try:
        main()
    except SystemExit as exit_request:
        pipe.send(
            CommandResult(False, str(exit_request.code) if exit_request.code else None, next(write_counter))
        )
    except BaseException:
        pipe.send(traceback.format_exc())
    os._exit(0)


def _watch_files(workspace, on_write):
    def handle_audit_event(event, event_arguments):
        is_write = event in _FILE_WRITE_EVENTS or (
            event == "open" and event_arguments[2] & (os.O_WRONLY | os.O_RDWR)
        )
        if (
            is_write
            and str(event_arguments[0]).startswith(workspace)
            and not str(event_arguments[0]).endswith(".lock")
        ):
            on_write()

    sys.addaudithook(handle_audit_event)


def _watch_server(on_write):
    from neo4j import ManagedTransaction

    from kgbf2.stores.neo4j import diff, lease

    original_run = ManagedTransaction.run

    def run_and_notify(transaction, cypher, *args, **kwargs):
        if any(keyword in cypher for keyword in _CYPHER_WRITE_KEYWORDS):
            on_write()
        return original_run(transaction, cypher, *args, **kwargs)

    ManagedTransaction.run = run_and_notify
    # A small graph then takes many transactions, and the lease of a killed client expires immediately.
    diff.BATCH_SIZE = 25
    lease.LEASE_SECONDS, lease.WriterLease._renew_until_stopped = 0, lambda *args: None
