"""Ingest each JSON line of standard input. The process is killed if one exceeds the CPU or memory limit."""

import json
import resource
import signal
import sys

import kgbf2
from kgbf2.errors import Kgbf2Error

MAX_MEMORY_BYTES, MAX_CPU_SECONDS = 3 << 30, 10
"""The time limit counts CPU time, so it does not depend on the machine's load."""

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for line in sys.stdin:
        workspace, format, paths = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, MAX_CPU_SECONDS)
        try:
            outcome = f"ingested: {kgbf2.open(workspace).ingest(*paths, format=format, source='s').skipped}"
        except Kgbf2Error as error:
            outcome = f"rejected: {error}"
        print(json.dumps(outcome), flush=True)
