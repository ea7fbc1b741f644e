"""Runs an HTTP server on loopback, in a thread and behind an access key."""

import secrets
import socket
import tempfile
import threading
import webbrowser
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.routing import BaseRoute

from kgbf2.curation.review.session import ReviewSession
from kgbf2.errors import UsageError
from kgbf2.web.page import build_page_routes
from kgbf2.web.security import SecurityMiddleware

_LOOPBACK_ADDRESS = "127.0.0.1"


@contextmanager
def serving(session: ReviewSession, *, port: int = 0) -> Iterator[str]:
    """Serve the page for `session` in a thread, and yield its URL, which holds a new access key.

    With `port` 0, the operating system chooses a free port.
    """
    routes = build_page_routes(lambda: session)
    with create_listener(port) as listener, serve_routes(routes, listener) as (origin, access_key):
        yield format_page_url(origin, access_key)


@contextmanager
def serve_routes(routes: Sequence[BaseRoute], listener: socket.socket) -> Iterator[tuple[str, str]]:
    """Serve `routes` on `listener` in a thread, and yield the server's origin and a new access key."""
    access_key = secrets.token_urlsafe(24)
    config = uvicorn.Config(
        SecurityMiddleware(Starlette(routes=routes), access_key),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=600,
    )
    server, origin = uvicorn.Server(config), f"http://{_LOOPBACK_ADDRESS}:{listener.getsockname()[1]}"
    thread = threading.Thread(target=server.run, args=([listener],), name="HTTP server")
    thread.start()
    try:
        yield origin, access_key
    finally:
        server.should_exit = True
        thread.join()


def format_page_url(origin: str, access_key: str) -> str:
    """Return the URL of the review page. The key is in the fragment, which a browser does not send."""
    return f"{origin}/#key={access_key}"


@contextmanager
def open_in_browser(url: str, directory: Path) -> Iterator[None]:
    """Open `url` through a private redirect file in `directory`, which exists until the block ends.

    Other users can read a browser's command line, so the URL with its access key must not appear there.
    """
    with tempfile.TemporaryDirectory(prefix="review-", dir=directory) as private_directory:
        redirect_path = Path(private_directory, "open.html").resolve()
        redirect_path.write_text(f'<!doctype html><meta http-equiv="refresh" content="0;url={url}">')
        threading.Thread(target=webbrowser.open, args=(redirect_path.as_uri(),), daemon=True).start()
        yield


def create_listener(port: int) -> socket.socket:
    """Return a socket that listens on loopback. With `port` 0, the operating system chooses a free port."""
    try:
        listener = socket.create_server((_LOOPBACK_ADDRESS, port))
    except OSError:
        raise UsageError(f"Port {port} is in use or not permitted. Choose another --port.") from None
    # With Nagle's algorithm, each response would wait 40 ms between its headers and its body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
