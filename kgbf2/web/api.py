"""The server of `kgbf2 serve`: the JSON API, the review page, and the commands that the CLI forwards."""

import asyncio
import json
import logging
import secrets
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module

import msgspec
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.routing import BaseRoute, Route

from kgbf2.errors import UnknownNameError
from kgbf2.stores.discovery import ServerRecord, compute_build_id, lock_server_record, publish_server_record
from kgbf2.web.client import COMMAND_PATH, IDENTIFY_PATH, CommandRequest
from kgbf2.web.openapi import API_PREFIX, build_openapi_document
from kgbf2.web.operations import API_OPERATIONS
from kgbf2.web.page import build_page_routes
from kgbf2.web.routing import build_error_response, build_json_response, build_json_route
from kgbf2.web.server import create_listener, serve_routes
from kgbf2.web.service import ProjectService

log = logging.getLogger(__name__)

OPENAPI_PATH = "/openapi.json"
OutputWriter = Callable[[str, bytes], None]
"""Receives "stdout" or "stderr", and bytes that were written to that stream."""
CommandRunner = Callable[[CommandRequest, OutputWriter], int | None]
"""Runs a forwarded command and returns its exit code, or returns None to decline it."""


def _decline_command(request: CommandRequest, write_output: OutputWriter) -> None:
    return None


@contextmanager
def serve_project(
    service: ProjectService, run_command: CommandRunner = _decline_command, *, port: int = 0
) -> Iterator[ServerRecord]:
    """Warm up `service`, serve it in a thread, and yield the record through which clients find it.

    By default no command is run, because commands change the working directory and the standard streams.
    """
    workspace, instance = service.workspace, secrets.token_hex(16)
    build_id, is_writable = compute_build_id(), workspace.is_writable()
    routes = [
        *_build_api_routes(service),
        *_build_command_routes(run_command, instance),
        *build_page_routes(service.get_session),
    ]
    with ExitStack() as stack:
        if is_writable:
            stack.enter_context(lock_server_record(workspace.path))
        listener = stack.enter_context(create_listener(port))
        # A model that is trained later is loaded by request threads, which must not import torch at once.
        import_module("kgbf2.inference.placement")
        service.warm_up()
        origin, access_key = stack.enter_context(serve_routes(routes, listener))
        record = ServerRecord(
            url=origin,
            key=access_key,
            curator=service.curator,
            workspace=str(workspace.path),
            build=build_id,
            instance=instance,
        )
        if is_writable:
            stack.enter_context(publish_server_record(workspace.path, record))
        else:
            log.warning("warning: %s is read-only, so commands will not find this server.", workspace.path)
        yield record


def _build_api_routes(service: ProjectService) -> list[BaseRoute]:
    names = [operation.name for operation in API_OPERATIONS]

    def get_openapi_document(request: Request) -> Response:
        return build_json_response(build_openapi_document(API_OPERATIONS))

    def reject_request(request: Request) -> Response:
        if (name := request.path_params["name"]) not in names:
            return build_error_response(str(UnknownNameError.among("operation", name, names)), 404)
        response = build_error_response(f"Use POST with a JSON body, got {request.method}.", 405)
        response.headers["Allow"] = "POST"
        return response

    return [
        *(
            build_json_route(
                f"{API_PREFIX}/{operation.name}",
                operation.arguments_type,
                partial(operation.call_method, service),
            )
            for operation in API_OPERATIONS
        ),
        Route(API_PREFIX + "/{name:path}", reject_request, methods=["GET", "POST", "PUT", "PATCH", "DELETE"]),
        Route(OPENAPI_PATH, get_openapi_document),
    ]


def _build_command_routes(run_command: CommandRunner, instance: str) -> list[BaseRoute]:
    """Return the routes that `kgbf2.web.client` calls. They are private to one version of kgbf2."""

    async def identify_server(request: Request) -> Response:
        return PlainTextResponse(instance)

    async def iter_output_lines(command: CommandRequest) -> AsyncIterator[str]:
        loop, messages = asyncio.get_running_loop(), asyncio.Queue[tuple[str, str] | None]()

        def write_output(stream_name: str, content: bytes) -> None:
            with suppress(RuntimeError):  # The event loop has been closed.
                loop.call_soon_threadsafe(messages.put_nowait, (stream_name, content.decode("latin-1")))

        exit_code = loop.run_in_executor(None, run_command, command, write_output)
        exit_code.add_done_callback(lambda _: messages.put_nowait(None))
        while message := await messages.get():
            yield json.dumps(message) + "\n"
        yield json.dumps(["exit", await exit_code]) + "\n"

    async def handle_command(request: Request) -> Response:
        try:
            command = msgspec.json.decode(await request.body(), type=CommandRequest)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            return build_error_response(f"The request is malformed: {error}.", 400)
        return StreamingResponse(iter_output_lines(command), media_type="application/x-ndjson")

    return [
        Route(IDENTIFY_PATH, identify_server, methods=["POST"]),
        Route(COMMAND_PATH, handle_command, methods=["POST"]),
    ]
