"""Access control and security headers for the server."""

import re
import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kgbf2.web.routing import build_error_response

# Any port is allowed, because an SSH tunnel may change it.
_LOOPBACK_HOST_PATTERN = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_SECURITY_HEADERS = {
    "Content-Security-Policy": _CONTENT_SECURITY_POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    # Evidence can quote clinical notes, which must not reach the browser's cache on disk.
    "Cache-Control": "no-store",
}


class SecurityMiddleware:
    """Rejects cross-site requests, and requires `access_key` except for GET routes, which hold no data.

    The key is a bearer token. A browser would send a cookie to every port of the host, so to other users.
    """

    def __init__(self, app: ASGIApp, access_key: str) -> None:
        self._app = app
        self._expected_authorization = f"Bearer {access_key}".encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        error_response = self._validate_request(scope["method"], Headers(scope=scope))
        await (error_response or self._app)(scope, receive, send_with_headers)

    def _validate_request(self, method: str, headers: Headers) -> Response | None:
        """Return the error response for a forbidden request, or None if the request is allowed."""
        host, is_static_request = headers.get("host", ""), method in ("GET", "HEAD")
        if not _LOOPBACK_HOST_PATTERN.fullmatch(host):
            return build_error_response("This server answers only as 127.0.0.1 or localhost.", 403)
        is_navigation = is_static_request and headers.get("sec-fetch-dest") == "document"
        is_cross_site = (
            headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not is_navigation
        )
        if is_cross_site or headers.get("origin", f"http://{host}") != f"http://{host}":
            return build_error_response("Other sites may not use this server.", 403)
        authorization = headers.get("authorization", "").encode()
        if not (is_static_request or secrets.compare_digest(authorization, self._expected_authorization)):
            return build_error_response(
                "The access key is missing or wrong. Open the link that `kgbf2 review` or `kgbf2 serve` "
                "printed, or send its key as `Authorization: Bearer KEY`.",
                401,
            )
        return None
