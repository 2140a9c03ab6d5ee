"""Every request passes here: its key, its place in the queue, its size and time, and its log line."""

import asyncio
import time
from contextlib import ExitStack

import structlog
from starlette.types import ASGIApp, Receive, Scope, Send

from novelprobe.api.errors import (
    SlowBodyError,
    TimedOutError,
    UnauthorizedError,
    error_response,
    report,
)
from novelprobe.api.exchange import Exchange
from novelprobe.api.routes import ROUTERS
from novelprobe.api.service import Service
from novelprobe.engines.cpu_share import current_share
from novelprobe.errors import NovelProbeError, OverloadedError, QueueFullError, RateLimitError

log = structlog.get_logger()

OPEN_PATHS = ("/", "/review", "/healthz", "/readyz", "/metrics", "/docs", "/openapi.json")
OPEN_FOLDER = "/static/"
QUIET_PATHS = ("/healthz", "/readyz", "/metrics")
UNMETERED_FOLDER = "/v1/findings/"  # a key that is at its limits can still be reviewed
ROUTES = {getattr(route, "path", None) for router in ROUTERS for route in router.routes}
CLIENT_LEFT = 499
LARGE_BODY_BYTES = 16 << 10
REFUSAL_SECONDS = 0.1


class RequestMiddleware:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, exchange = time.perf_counter(), Exchange(receive, send)
        scope["exchange"], scope["request_id"] = exchange, exchange.request_id
        structlog.contextvars.bind_contextvars(request_id=exchange.request_id, key="")
        try:
            self._authenticate(scope)
            with ExitStack() as place:
                async with exchange.quota:
                    await self._admit(scope, exchange, place)
                    await self._run(scope, exchange)
        except Exception as error:
            await self._fail(scope, exchange, error)
        if exchange.client_left:
            self._service.auditor.metrics.aborted.inc()
        if scope["path"] not in QUIET_PATHS:
            # The route's pattern, because the path itself is a client's text.
            route = scope["path"] if scope["path"] in ROUTES else getattr(scope.get("route"), "path", None)
            status = CLIENT_LEFT if exchange.client_left else exchange.status
            log.info("request", route=route, status=status, seconds=round(time.perf_counter() - started, 4))

    def _authenticate(self, scope: Scope) -> None:
        if scope["path"] in OPEN_PATHS or scope["path"].startswith(OPEN_FOLDER):
            return
        headers = dict(scope["headers"])
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        key = headers.get(b"x-api-key") or (token.strip() if scheme.lower() == b"bearer" else b"")
        scope["caller"] = self._service.keys.caller_with(key)
        if scope["caller"] is None:
            raise UnauthorizedError("Send a valid API key, as 'Authorization: Bearer KEY' or in 'x-api-key'.")
        structlog.contextvars.bind_contextvars(key=scope["caller"].name)

    async def _admit(self, scope: Scope, exchange: Exchange, place: ExitStack) -> None:
        """It comes before the body is read, so the queue bounds memory, parsing and tokenizing too."""
        service, caller = self._service, scope.get("caller")
        current_share.set(caller and service.admission.cpu_shares[caller.scope])
        if caller and _takes_a_place(scope):
            place.enter_context(service.admission.enter(caller.scope))
            await exchange.quota.enter_async_context(
                service.quotas.hold(caller.scope, service.keys.limits_of(caller))
            )

    async def _run(self, scope: Scope, exchange: Exchange) -> None:
        settings, deadlines = self._service.settings, self._service.deadlines
        declared_size = int(dict(scope["headers"]).get(b"content-length", 0))
        # Only the queue bounds how many large bodies are held at once.
        limit = settings.max_body_bytes if _takes_a_place(scope) else LARGE_BODY_BYTES
        try:
            async with asyncio.timeout(settings.client_timeout) as deadline:
                with ExitStack() as cleanup:
                    deadlines.add(deadline)
                    cleanup.callback(deadlines.remove, deadline)
                    size = await exchange.read_body(declared_size, limit)
                    if exchange.client_left:
                        return
                    deadline.reschedule(asyncio.get_running_loop().time() + settings.request_timeout)
                    cleanup.callback(asyncio.create_task(exchange.listen(deadline)).cancel)
                    if size > LARGE_BODY_BYTES and (share := current_share.get()):
                        await share.take_turn()
                    await self._app(scope, exchange.receive, exchange.send)
        except TimeoutError:
            if not deadline.expired():
                raise
            if not exchange.client_left:
                raise self._why_time_is_up(exchange) from None

    def _why_time_is_up(self, exchange: Exchange) -> NovelProbeError:
        settings = self._service.settings
        if self._service.admission.draining:
            return OverloadedError("This server shut down before the request was done. Retry.")
        if not exchange.has_body:
            return SlowBodyError(f"The body did not arrive within {settings.client_timeout:g} seconds.")
        return TimedOutError(f"The request was not done within {settings.request_timeout:g} seconds.")

    async def _fail(self, scope: Scope, exchange: Exchange, error: Exception) -> None:
        metrics = self._service.auditor.metrics
        if isinstance(error, QueueFullError | RateLimitError) and self._service.admission.is_contended():
            await asyncio.sleep(REFUSAL_SECONDS)  # or a client that retries at once would fill the event loop
        if exchange.status is None:
            await error_response(error, metrics, scope["path"])(scope, exchange.receive, exchange.send)
            return
        body = report(error, metrics)
        if exchange.error_events and not exchange.answered:
            events = "".join(exchange.error_events(body))
            await exchange.send({"type": "http.response.body", "body": events.encode()})


def _takes_a_place(scope: Scope) -> bool:
    return "caller" in scope and scope["method"] == "POST" and not scope["path"].startswith(UNMETERED_FOLDER)
