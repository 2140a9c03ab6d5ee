"""Every request passes here: its id, key and size, its client leaving, and its log line."""

import asyncio
import secrets
import time

import structlog
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from novelprobe.api.errors import TooLargeError, UnauthorizedError, error_response
from novelprobe.api.service import Service

log = structlog.get_logger()

OPEN_PATHS = ("/", "/healthz", "/readyz", "/metrics", "/docs", "/openapi.json")
OPEN_FOLDER = "/static/"
QUIET_PATHS = ("/healthz", "/readyz", "/metrics")
CLIENT_LEFT = 499


class RequestState:
    """One request's traffic. Starlette's BaseHTTPMiddleware would hide the client's leaving."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self.request_id = f"req_{secrets.token_hex(12)}"
        self.status: int | None = None
        self.answered = False
        self.client_left = False
        self._body: bytes | None = None

    async def read_body(self, declared_size: int, limit: int) -> None:
        body = bytearray()
        more = True
        while more and max(declared_size, len(body)) <= limit:
            message = await self._receive()
            self.client_left = message["type"] == "http.disconnect"
            body += message.get("body", b"")
            more = message.get("more_body", False)
        if max(declared_size, len(body)) > limit:
            raise TooLargeError(
                f"The body has {max(declared_size, len(body))} bytes or more; the limit is {limit}."
            )
        self._body = bytes(body)

    async def run(self, app: ASGIApp, scope: Scope) -> None:
        """Cancels the app as soon as the client leaves."""
        try:
            async with asyncio.timeout(None) as deadline:
                listener = asyncio.create_task(self._listen(deadline))
                try:
                    await app(scope, self.receive, self.send)
                finally:
                    listener.cancel()
        except TimeoutError:
            if not self.client_left:
                raise

    async def receive(self) -> Message:
        if self._body is None:
            await asyncio.Future()
        body, self._body = self._body, None
        return {"type": "http.request", "body": body}

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message["headers"], (b"x-request-id", self.request_id.encode())]
        else:
            self.answered = not message.get("more_body")
        await self._send(message)

    async def _listen(self, deadline: asyncio.Timeout) -> None:
        await self._receive()
        if not self.answered:
            self.client_left = True
            deadline.reschedule(0)


class RequestMiddleware:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, state = time.perf_counter(), RequestState(receive, send)
        metrics, headers = self._service.auditor.metrics, dict(scope["headers"])
        structlog.contextvars.bind_contextvars(request_id=state.request_id)
        try:
            self._authenticate(scope, headers)
            await state.read_body(
                int(headers.get(b"content-length", 0)), self._service.settings.max_body_bytes
            )
            if not state.client_left:
                await state.run(self._app, scope)
        except Exception as error:
            response = error_response(error, metrics)
            if state.status is None:
                await response(scope, state.receive, state.send)
        if state.client_left:
            metrics.aborted.inc()
        if scope["path"] not in QUIET_PATHS:
            # The route's pattern, because the path itself is a client's text.
            route = getattr(scope.get("route"), "path", None)
            status = CLIENT_LEFT if state.client_left else state.status
            log.info("request", route=route, status=status, seconds=round(time.perf_counter() - started, 4))

    def _authenticate(self, scope: Scope, headers: dict[bytes, bytes]) -> None:
        if scope["path"] in OPEN_PATHS or scope["path"].startswith(OPEN_FOLDER):
            return
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        key = headers.get(b"x-api-key") or (token.strip() if scheme.lower() == b"bearer" else b"")
        scope["caller"] = self._service.keys.caller_with(key)
        if scope["caller"] is None:
            raise UnauthorizedError("Send a valid API key, as 'Authorization: Bearer KEY' or in 'x-api-key'.")
