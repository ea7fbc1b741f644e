"""The commands that keep running: `review`, `serve` and `mcp`."""

import gc
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from typing import Annotated, cast

import typer
from typer.core import TyperGroup

from kgbf2.cli.common import JsonOption, open_project, print_result
from kgbf2.cli.curation import CuratorOption
from kgbf2.curation.decisions.records import resolve_curator
from kgbf2.errors import UsageError
from kgbf2.project import Project
from kgbf2.stores.discovery import find_server_record

PortOption = Annotated[int, typer.Option("--port", min=0, max=65535, help="The port. 0 selects a free one.")]
_BROWSER_START_SECONDS = 10
"""How long the redirect file is kept for the browser, if this process has no server to run."""


def serve_review_page(
    context: typer.Context,
    curator: CuratorOption = None,
    port: PortOption = 0,
    browser: Annotated[
        bool, typer.Option("--browser/--no-browser", help="Open the page in your browser.")
    ] = True,
    json: JsonOption = False,
) -> None:
    """Review predictions with their evidence, on a web page that only you can open."""
    from kgbf2.web.client import connect_to_server
    from kgbf2.web.server import format_page_url, open_in_browser, serving

    project, curator = _open_nonempty_project(context), resolve_curator(curator)
    needs_new_server = port or context.find_root().params["no_server"]
    record = None if needs_new_server else find_server_record(project.workspace.path)
    with _stop_on_signal(), ExitStack() as stack:
        if record and record["curator"] == curator and (connection := connect_to_server(record)):
            connection.close()
            url, note = format_page_url(record["url"], record["key"]), "`kgbf2 serve` is serving it."
            seconds = _BROWSER_START_SECONDS if browser else 0
        else:
            session = stack.enter_context(project.review(curator=curator))
            url, note, seconds = stack.enter_context(serving(session, port=port)), "Ctrl-C stops.", None
        if browser:
            stack.enter_context(open_in_browser(url, project.workspace.path))
        lines = [f"Reviewing as {curator}. Keep this link to yourself:", f"  {url}", note]
        print_result(context, {"url": url, "curator": curator}, lines)
        _flush_and_sleep(seconds)


def serve_api(
    context: typer.Context, curator: CuratorOption = None, port: PortOption = 0, json: JsonOption = False
) -> None:
    """Keep the project loaded for quick commands, a JSON API and the review page, all on this computer."""
    project = _open_nonempty_project(context)
    project.close()
    from kgbf2.cli.forwarded import ForwardedCommandRunner
    from kgbf2.web.api import OPENAPI_PATH, serve_project
    from kgbf2.web.openapi import API_PREFIX
    from kgbf2.web.server import format_page_url
    from kgbf2.web.service import ProjectService

    with _stop_on_signal(), ProjectService(project.workspace.path, curator) as service:
        runner = ForwardedCommandRunner(cast(TyperGroup, context.find_root().command), service)
        with serve_project(service, runner.run_command, port=port) as record:
            gc.freeze()  # A collection that scans the imported modules would delay a request.
            result = {
                "url": record["url"],
                "key": record["key"],
                "page": format_page_url(record["url"], record["key"]),
                "curator": record["curator"],
            }
            lines = [
                f"Serving {project.workspace.path} as {record['curator']}. Keep the key to yourself.",
                f"  Review page  {result['page']}",
                f"  JSON API     {record['url']}{API_PREFIX}/",
                f"  OpenAPI      {record['url']}{OPENAPI_PATH}",
                f"  Key          {record['key']}",
                "Commands on this workspace now use this server. Ctrl-C stops.",
            ]
            print_result(context, result, lines)
            _flush_and_sleep(None)


def serve_mcp(
    context: typer.Context,
    sentences: Annotated[
        bool, typer.Option("--sentences", help="Let `explain` quote sentences of the corpora to the agent.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Answer an agent's read-only questions, as a Model Context Protocol server on standard input."""
    if find_spec("mcp") is None:
        raise UsageError("`kgbf2 mcp` needs the extra `mcp`. Install it: pip install 'kgbf2[mcp]'")
    project = _open_nonempty_project(context)
    project.close()
    from kgbf2.web.mcp import serve_over_stdio
    from kgbf2.web.service import ProjectService

    # The tools record no decision, so the user needs no curator name.
    with ProjectService(project.workspace.path, "mcp") as service:
        serve_over_stdio(service, sentences=sentences)


def _open_nonempty_project(context: typer.Context) -> Project:
    project = open_project(context)
    if not project.status().sources:
        raise UsageError(
            f"There is no graph in {project.workspace.path} yet. Load one with: kgbf2 ingest FILE"
        )
    return project


@contextmanager
def _stop_on_signal() -> Iterator[None]:
    """Make SIGINT and SIGTERM end the block normally."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield


def _flush_and_sleep(seconds: float | None) -> None:
    """Flush stdout, and sleep for `seconds`, or until a signal if that is None."""
    sys.stdout.flush()
    while seconds is None:
        time.sleep(3600)
    time.sleep(seconds)
