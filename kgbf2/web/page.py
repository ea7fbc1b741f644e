"""The routes of the review page: static files, and `POST /api/NAME` for each public session method."""

import inspect
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

from kgbf2.curation.review.session import ReviewSession
from kgbf2.web.routing import build_json_route
from kgbf2.web.signatures import build_arguments_type


def build_page_routes(get_session: Callable[[], ReviewSession]) -> list[BaseRoute]:
    """Return the routes for the session that `get_session` returns. The last one matches every path."""

    def call_method(name: str, arguments: msgspec.Struct) -> object:
        return getattr(get_session(), name)(**msgspec.structs.asdict(arguments))

    api_routes = [
        build_json_route(f"/api/{name}", build_arguments_type(method), partial(call_method, name))
        for name, method in inspect.getmembers(ReviewSession, inspect.isfunction)
        if not name.startswith("_") and name != "close"
    ]
    return [*api_routes, Mount("/", _PageFiles(directory=Path(__file__).with_name("static"), html=True))]


class _PageFiles(StaticFiles):
    """Static files with a fixed MIME type for scripts.

    The Windows registry may map `.js` to plain text, which a browser refuses to run.
    """

    def file_response(
        self,
        full_path: str | os.PathLike[str],
        stat_result: os.stat_result,
        scope: Scope,
        status_code: int = 200,
    ) -> Response:
        response = super().file_response(full_path, stat_result, scope, status_code)
        if Path(full_path).suffix == ".js":
            response.headers["Content-Type"] = "text/javascript; charset=utf-8"
        return response
