import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

import kgbf2
from kgbf2.web.page import build_page_routes
from kgbf2.web.server import create_listener, format_page_url, serve_routes
from web.support import CANDIDATES, ReviewPage, store_predictions

EXAMPLES = Path(__file__).parents[2] / "examples"
TIMEOUT_MS = int(os.environ.get("KGBF2_PAGE_TIMEOUT_MS", 60_000))
DEFAULT_VIEWPORT = {"width": 1100, "height": 640}
# A candidate takes no verdict for 0.3 s. A faster clock saves that wait at each step of a test.
CLOCK_SCRIPT = """{
    const [getRealTime, setRealTimeout] = [performance.now.bind(performance), setTimeout];
    const { get } = Object.getOwnPropertyDescriptor(Event.prototype, "timeStamp");
    let [speed, offset] = [20, 0];
    window.setClockSpeed = (value) => ([speed, offset] = [value, performance.now() - value * getRealTime()]);
    performance.now = () => speed * getRealTime() + offset;
    window.setTimeout = (callback, delay) => setRealTimeout(callback, delay / speed);
    Object.defineProperty(Event.prototype, "timeStamp", {
        get() { return speed * get.call(this) + offset; },
    });
}"""
# Loading the page's files costs more than most tests do, so a test resets the loaded page instead.
RESET_SCRIPT = """([fragment, clockSpeed]) => {
    for (const name of Object.keys(localStorage)) if (name !== "key") localStorage.removeItem(name);
    for (const id of ["alert", "status"]) document.getElementById(id).replaceChildren();
    document.querySelector("nav a").setAttribute("href", "#queue");
    document.querySelector("#search input").value = "";
    document.activeElement.blur();
    setClockSpeed(clockSpeed);
    history.replaceState(null, "", `#${fragment}`);
    dispatchEvent(new Event("hashchange"));
}"""


def copy_project(workspace_path, directory):
    return kgbf2.open(shutil.copytree(workspace_path, directory / "instruments"))


@pytest.fixture(scope="session")
def ingested_instruments(tmp_path_factory):
    workspace_path = tmp_path_factory.mktemp("instruments") / "workspace"
    with kgbf2.open(workspace_path) as project:
        project.ingest(EXAMPLES / "instruments.obo", EXAMPLES / "instruments.txt")
        store_predictions(project, CANDIDATES)
    return workspace_path


@pytest.fixture(scope="session")
def trained_instruments(ingested_instruments, tmp_path_factory):
    with copy_project(ingested_instruments, tmp_path_factory.mktemp("trained")) as project:
        project.remove_model("bf2")  # The queue has this name, which the model would otherwise avoid.
        project.train(dim=31, epochs=3, rerank=False)
        store_predictions(project, CANDIDATES)
        return project.workspace.path


@pytest.fixture
def instruments(trained_instruments, tmp_path):
    """The example ontology and corpus, with a model and the fixed queue `CANDIDATES`."""
    with copy_project(trained_instruments, tmp_path) as project:
        yield project


@pytest.fixture
def queued_project(ingested_instruments, tmp_path):
    """Like `instruments`, without a model to load."""
    with copy_project(ingested_instruments, tmp_path) as project:
        yield project


@pytest.fixture(scope="session")
def page_server():
    """The one server of all browser tests. It answers from its attribute `session`."""
    server = SimpleNamespace(session=None)
    routes = build_page_routes(lambda: server.session)
    with create_listener(0) as listener, serve_routes(routes, listener) as (server.origin, server.access_key):
        yield server


@pytest.fixture(scope="session")
def shared_page(browser):
    """The one tab of all browser tests, and the list of its script errors and policy violations."""
    expect.set_options(timeout=TIMEOUT_MS)
    page_errors = []
    with browser.new_context(reduced_motion="reduce") as context:
        context.add_init_script(CLOCK_SCRIPT)
        page = context.new_page()
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", lambda error: page_errors.append(error))
        page.on("dialog", lambda dialog: page_errors.append(dialog.message) or dialog.accept())
        page.on(
            "console", lambda message: "Failed to load" in message.text or page_errors.append(message.text)
        )
        yield page, page_errors


@pytest.fixture
def open_review_page(shared_page, page_server, request):
    """Serve a project and open its page. A script error or a policy violation fails the test."""
    page, page_errors = shared_page

    def close_page():
        print(" ".join(page.locator("body").inner_text().split()))  # Shown if the test fails.
        page.unroute_all(behavior="ignoreErrors")
        page_server.session.close()

    def open_page(project, fragment="queue", viewport=DEFAULT_VIEWPORT, clock_speed=20):
        page_server.session = project.review(curator="first")
        request.addfinalizer(close_page)
        if page.viewport_size != viewport:
            page.set_viewport_size(viewport)
        if page.url == "about:blank":
            page.goto(format_page_url(page_server.origin, page_server.access_key))
        page.evaluate(RESET_SCRIPT, [fragment, clock_speed])
        return ReviewPage(page)

    page_errors.clear()
    yield open_page
    assert not page_errors


@pytest.fixture
def review_page(queued_project, open_review_page):
    return open_review_page(queued_project)
