"""The client of the engine's child process, which turns its crashes and exceeded limits into errors."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import weakref
from contextlib import suppress
from pathlib import Path
from threading import Event, Timer
from typing import Any

SPARE_PROCESS_SECONDS = 10
"""How long a released process waits to be reused, since starting one takes longer than a small query."""
_RESULT_FRACTION = 1 / 8
"""The part of the memory limit that a result may take as JSON. As Python objects it is several times that."""
_ENGINE_OPTIONS = (
    f"-Djava.util.logging.config.file={os.devnull}",
    "-Darcadedb.opencypher.loadCsv.allowFileUrls=false",
    "-Darcadedb.opencypher.loadCsv.allowRemoteUrls=false",
    "-Darcadedb.command.regexTimeout=0",
    "-Duser.timezone=UTC",
    "-Duser.language=en",
)
_spare_processes: dict[EngineProcess, Timer] = {}


class EngineError(Exception):
    """A request failed. `kind` is the class name of the engine's exception."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class EngineCrashError(EngineError):
    """The process ended during a request."""


class EngineProcess:
    """A running `kgbf2.stores.cypher.worker` with a heap of `memory_limit` GiB. It is not thread-safe."""

    def __init__(self, memory_limit: float) -> None:
        self.memory_limit = memory_limit
        self.database_directory: Path | None = None
        """The cache directory whose database is open. The caller maintains it."""
        self._parent_id = os.getpid()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("ARCADEDB_")}
        options = [f"-Xmx{round(memory_limit * 1024)}m", *_ENGINE_OPTIONS]
        self._process = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("worker.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment | {"ARCADEDB_NATIVE_ISOLATE_ARGS": " ".join(options)},
            start_new_session=True,  # Ctrl-C between queries must not end it.
        )
        self.stop = weakref.finalize(self, _stop_process, self._process, self._parent_id)
        """Kills the process. Garbage collection and the interpreter's exit call it too."""

    @property
    def process_id(self) -> int:
        return self._process.pid

    def is_usable(self) -> bool:
        """Return whether the process is running, and is a child of this process, not of a fork's parent."""
        return self._parent_id == os.getpid() and self._process.poll() is None

    def send_request(self, method_name: str, timeout: float | None = None, /, **arguments: Any) -> list[Any]:
        """Call `method_name` of the worker's `DatabaseServer`, and return the rows that it yields.

        Raises `TimeoutError` after `timeout` seconds, `MemoryError` if the engine or the result exceeds the
        memory limit, and `EngineCrashError`. These and Ctrl-C stop the process. Other failures raise
        `EngineError` and leave it running.
        """
        request = json.dumps([method_name, arguments]).encode() + b"\n"
        timed_out = Event()

        def kill_process() -> None:
            timed_out.set()
            self._process.kill()

        timer = Timer(timeout or 0, kill_process)
        try:
            if timeout is not None:
                timer.start()
            rows, error = self._exchange_messages(request)
        except BaseException:
            self.stop()
            if timed_out.is_set():
                raise TimeoutError from None
            raise
        finally:
            timer.cancel()
        if error:
            raise error
        return rows

    def _exchange_messages(self, request: bytes) -> tuple[list[Any], EngineError | None]:
        assert self._process.stdin and self._process.stdout
        with suppress(OSError):  # The process has ended, which the read detects.
            self._process.stdin.write(request)
            self._process.stdin.flush()
        rows, remaining_bytes = [], int(self.memory_limit * 2**30 * _RESULT_FRACTION)
        while (line := self._process.stdout.readline(remaining_bytes)).endswith(b"\n"):
            remaining_bytes -= len(line)
            match json.loads(line):
                case ["rows", batch]:
                    rows += batch
                case ["error", [kind, message]]:
                    # The engine's `queryMax...` settings are derived from the heap size.
                    if "OutOfMemory" in kind + message or "arcadedb.queryMax" in message:
                        raise MemoryError
                    return [], EngineError(kind, message)
                case _:
                    return rows, None
        if len(line) == remaining_bytes:
            raise MemoryError
        raise EngineCrashError("Crash", f"the engine's process ended with exit status {self._process.wait()}")


def _stop_process(process: subprocess.Popen[bytes], parent_id: int) -> None:
    if parent_id == os.getpid():
        process.kill()
        with suppress(OSError), process:  # This closes the pipes and reaps the process.
            pass


def acquire_process(memory_limit: float) -> EngineProcess:
    """Return a spare process with a heap of `memory_limit` GiB, or start one."""
    for process in list(_spare_processes):
        if process.memory_limit == memory_limit and (timer := _spare_processes.pop(process, None)):
            timer.cancel()
            if process.is_usable():
                return process
    return EngineProcess(memory_limit)


def release_process(process: EngineProcess) -> None:
    """Close the database of `process`, and stop it unless it is acquired within `SPARE_PROCESS_SECONDS`."""

    def stop_spare_process() -> None:
        if _spare_processes.pop(process, None):  # `pop` is atomic, so only one thread obtains a process.
            process.stop()

    if process.is_usable():
        with suppress(EngineError):
            process.database_directory = None
            process.send_request("close_database")
            timer = _spare_processes[process] = Timer(SPARE_PROCESS_SECONDS, stop_spare_process)
            timer.daemon = True
            timer.start()
