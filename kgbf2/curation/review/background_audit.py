"""Runs the audit for implausible facts in a subprocess, so that it does not block the review."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kgbf2.errors import ModelError

_AUDIT_SCRIPT = "import sys, kgbf2; kgbf2.open(sys.argv[1]).audit(['implausible'])"


class BackgroundAudit:
    """An audit subprocess. It caches its findings in the workspace at `workspace_path`."""

    def __init__(self, workspace_path: Path) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _AUDIT_SCRIPT, workspace_path],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        )
        self._output = ThreadPoolExecutor(1).submit(self._process.communicate)

    def is_running(self) -> bool:
        """Return whether the subprocess has not yet exited."""
        return not self._output.done()

    def raise_for_status(self) -> None:
        """Raise `ModelError` with the subprocess's error message if it exited with a nonzero status."""
        if self._process.returncode:
            _, stderr = self._output.result()
            last_line = stderr.strip().rpartition("\n")[2]
            reason = last_line.partition(": ")[2] or "It was stopped."
            raise ModelError(f"The audit did not finish. {reason}")

    def terminate_process(self) -> None:
        """Terminate the subprocess and wait for it to exit."""
        self._process.terminate()
        self._output.result()
