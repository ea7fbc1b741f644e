"""Fixtures: a small ontology, and the external tools that apply and validate patches.

OAK and sssom-py require older dependencies than kgbf2, so they are installed in a cached virtual environment.
"""

import os
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest
from filelock import FileLock

import kgbf2
from kgbf2.curation.decisions.records import NewTerm, Verdict, make_provisional_id

TEST_DIRECTORY = Path(__file__).parent
CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "kgbf2"
OAK_VERSION, SSSOM_VERSION, ROBOT_VERSION = "0.7.5", "0.4.17", "1.9.8"
INSTALLED_MARKER = "whole"
"""The file that marks a complete installation. Existing caches depend on its name."""


@pytest.fixture
def body_project(project):
    project.ingest(TEST_DIRECTORY / "body.obo")
    return project


@pytest.fixture
def record_changes(project):
    """Return a function that records one batch.

    A link is a triple or a "head relation tail" string. A new term is a label or a (label, definition) pair.
    """

    def record_changes(accept=(), remove=(), terms=(), curator="0000-0002-1825-0097", comment=None):
        terms = [NewTerm(term) if isinstance(term, str) else NewTerm(*term) for term in terms]
        provisional_ids = {term.label: make_provisional_id(term.label) for term in terms}
        verdicts = []
        for verdict, links in (("accept", accept), ("remove", remove)):
            for link in links:
                names = link.split() if isinstance(link, str) else link
                triple = [provisional_ids.get(name, name) for name in names]
                verdicts.append(Verdict(*triple, verdict, comment=comment))
        return project.record(verdicts, terms, curator=curator)

    return record_changes


@pytest.fixture
def load_graph(tmp_path):
    """Return a function that ingests its arguments into a new workspace and returns the graph."""
    counter = count()

    def load_graph(*inputs, **options):
        with kgbf2.open(tmp_path / f"loaded-{next(counter)}") as other:
            other.ingest(*inputs, **options)
            return other.graph()

    return load_graph


@pytest.fixture(scope="session")
def run_python_tool():
    """Return a function that runs a program in the environment of OAK and sssom-py."""
    environment = CACHE_DIRECTORY / f"oak-{OAK_VERSION}-sssom-{SSSOM_VERSION}"
    if not (environment / INSTALLED_MARKER).exists():
        uv = (sys.executable, "-m", "uv")
        _run_command(*uv, "venv", "--clear", "--python", sys.executable, environment)
        _run_command(
            *uv,
            "pip",
            "install",
            "--python",
            environment,
            f"oaklib=={OAK_VERSION}",
            f"sssom=={SSSOM_VERSION}",
        )
        (environment / INSTALLED_MARKER).touch()
    return lambda program, *arguments: _run_command(environment / "bin" / program, *arguments)


@pytest.fixture(scope="session")
def run_robot():
    """Return a function that runs the ROBOT command line."""
    jar_directory = CACHE_DIRECTORY / f"robot-{ROBOT_VERSION}"
    if not (shutil.which("java") and shutil.which("mvn")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("ROBOT needs Java and Maven")
    if not (jar_directory / INSTALLED_MARKER).exists():
        properties = (f"-Drobot.version={ROBOT_VERSION}", f"-DoutputDirectory={jar_directory}")
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        with FileLock(CACHE_DIRECTORY / "maven.lock"):
            _run_command(
                "mvn",
                "-q",
                "-B",
                "-f",
                TEST_DIRECTORY / "robot.pom.xml",
                "dependency:copy-dependencies",
                *properties,
            )
        (jar_directory / INSTALLED_MARKER).touch()
    java = ("java", "-XX:TieredStopAtLevel=1", "-Dfile.encoding=UTF-8", "-cp", jar_directory / "*")
    return lambda *arguments: _run_command(*java, "org.obolibrary.robot.CommandLineInterface", *arguments)


def _run_command(*command):
    process = subprocess.run(list(map(str, command)), capture_output=True, encoding="utf-8")
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout + process.stderr
