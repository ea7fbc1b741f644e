"""POST routes that validate a JSON body, call a function in a thread, and map its errors to statuses."""

import logging
from collections.abc import Callable
from typing import TypeVar

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from kgbf2.errors import Kgbf2Error, StoreError

log = logging.getLogger(__name__)

ArgumentsT = TypeVar("ArgumentsT")


class ErrorResponse(msgspec.Struct, frozen=True):
    """The body of a response with a status of 400 or more. `error` states the cause and the remedy."""

    error: str


def build_json_response(content: object, status: int = 200) -> Response:
    """Return `content` encoded as JSON."""
    return Response(msgspec.json.encode(content), status, media_type="application/json")


def build_error_response(message: str, status: int) -> Response:
    """Return `message` as an `ErrorResponse`."""
    return build_json_response(ErrorResponse(message), status)


def build_json_route(
    path: str, arguments_type: type[ArgumentsT], function: Callable[[ArgumentsT], object]
) -> Route:
    """Return a route that calls `function` with its body as `arguments_type`. An empty body means `{}`."""
    decoder = msgspec.json.Decoder(arguments_type)

    def build_response(body: bytes) -> Response:
        try:
            arguments = decoder.decode(body or b"{}")
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            return build_error_response(f"The request is malformed: {error}.", 400)
        try:
            return build_json_response(function(arguments))
        except (StoreError, OSError) as error:
            return build_error_response(str(error), 503)
        except Kgbf2Error as error:
            return build_error_response(str(error), 400)
        except Exception:
            log.exception("POST %s failed.", path)
            return build_error_response("The server failed. Its terminal says why.", 500)

    async def handle_request(request: Request) -> Response:
        return await run_in_threadpool(build_response, await request.body())

    return Route(path, handle_request, methods=["POST"])
