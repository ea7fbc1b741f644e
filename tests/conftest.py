import os
import shutil
import signal
from pathlib import Path

import pytest

import kgbf2
from stores.servers import any_store, cypher, neo4j_project, running_server, server  # noqa: F401

ROOT = Path(__file__).parent.parent
# A shell's background jobs ignore Ctrl-C, and pass that on to the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def uses_neo4j(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return "running_server" in getattr(item, "fixturenames", ()) or "neo4j" in map(str, parameters)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Group the tests for xdist, so that one worker starts Neo4j and one builds each directory's fixtures."""
    for item in items:
        group = item.path.stem if item.path.parent.name == "tests" else item.path.parent.name
        item.add_marker(pytest.mark.xdist_group("neo4j" if uses_neo4j(item) else group))
    # The longest group starts first. A restarted server has to plan its queries again, so it ends that group.
    items.sort(key=lambda item: (not uses_neo4j(item), item.get_closest_marker("restarts_neo4j") is not None))


@pytest.fixture
def project(tmp_path):
    with kgbf2.open(tmp_path / "workspace") as project:
        yield project


@pytest.fixture
def write_file(tmp_path):
    """Write a file for a test, from text or bytes, and return its path."""

    def write_file(name, content):
        path = tmp_path / "input" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture(scope="session")
def browser():
    """The one Chromium of all tests, because a thread can start Playwright only once at a time."""
    from playwright.sync_api import sync_playwright

    from web.support import CHROMIUM_FLAGS

    # The headless shell has no browser window to draw, and needs a fraction of the CPU time.
    paths = map(shutil.which, ("chromium-headless-shell", "chromium", "chromium-browser"))
    if not (chromium := next(filter(None, paths), None)):
        fail_or_skip = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        fail_or_skip("this test needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@pytest.fixture(scope="session")
def real_data():
    """The directory of public data sets, which is not part of the repository."""
    directory = Path(os.environ.get("KGBF2_DATA", ROOT.parent / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip("set KGBF2_DATA to the directory of real data sets")
    return directory
