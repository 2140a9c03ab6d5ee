"""Talks to the HTTP API: a server's, or that of an application in this process."""

import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass
from itertools import batched
from typing import Any

import httpx

from novelprobe.bulk.replicas import Replicas
from novelprobe.errors import InputError, NovelProbeError
from novelprobe.serving.batch import map_in_order
from novelprobe.settings import OFFLINE, read_settings

MAX_BODIES = 128  # in one request
TIMEOUT = httpx.Timeout(3600, connect=10)
NO_POOL_LIMIT = httpx.Limits(max_connections=None)  # a health check must not wait behind requests


@dataclass(frozen=True)
class Destination:
    url: str | Sequence[str] | None
    api_key: str | None
    local_options: dict[str, Any]

    def __post_init__(self) -> None:
        if self.url and self.local_options:
            name = next(iter(self.local_options)).replace("_", " ")
            raise InputError(f"The option '{name}' is the server's to set, and cannot go with a URL.")

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Connection]:
        async with self._remote() if self.url else self._local() as replicas:
            yield Connection(replicas)

    @asynccontextmanager
    async def _remote(self) -> AsyncIterator[Replicas]:
        headers = {"x-api-key": self.api_key} if self.api_key else {}
        urls = [self.url] if isinstance(self.url, str) else self.url or []
        clients = [
            httpx.AsyncClient(base_url=url, headers=headers, timeout=TIMEOUT, limits=NO_POOL_LIMIT)
            for url in dict.fromkeys(url.rstrip("/").removesuffix("/v1") for url in urls)
        ]
        async with AsyncExitStack() as stack:
            replicas = Replicas([await stack.enter_async_context(client) for client in clients])
            if len(replicas) > 1:
                await replicas.compare()
                stack.callback(asyncio.create_task(replicas.recover()).cancel)
            yield replicas

    @asynccontextmanager
    async def _local(self) -> AsyncIterator[Replicas]:
        import structlog

        from novelprobe.api.app import create_app
        from novelprobe.api.service import start_service
        from novelprobe.logs import configure_logs

        if not structlog.is_configured():  # by the program that uses `Client`
            configure_logs(quiet=True)
        # Nothing listens, so no key is needed.
        unguarded: dict[str, Any] = {"host": "localhost", "api_keys": [], "keys_file": None}
        settings = read_settings(**self.local_options).model_copy(update=unguarded)
        service = await asyncio.to_thread(start_service, settings)  # vLLM must not start on a running loop
        try:
            transport = httpx.ASGITransport(create_app(service))
            async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:
                yield Replicas([http])
        finally:
            await service.close()


@dataclass(frozen=True)
class Connection:
    replicas: Replicas
    offline: bool = True

    async def model(self) -> dict[str, Any]:
        return dict(self._answer(await self._send("GET", "/v1/models"))["data"][0])

    async def complete(self, **body: object) -> dict[str, Any]:
        return dict(self._answer(await self._send("POST", "/v1/completions", json.dumps(body)))["choices"][0])

    async def audit(self, bodies: list[dict[str, Any]]) -> list[dict[str, Any]]:
        parts = map(list, batched(bodies, MAX_BODIES))
        async with aclosing(map_in_order(self._audit_batch, parts, len(self.replicas))) as results:
            return [result async for part in results for result in part]

    async def _audit_batch(self, bodies: list[dict[str, Any]]) -> list[dict[str, Any]]:
        response = await self._send("POST", "/v1/audit/batch", json.dumps({"inputs": bodies}))
        if response.status_code != httpx.codes.REQUEST_ENTITY_TOO_LARGE:
            return list(self._answer(response)["results"])
        if len(bodies) == 1:
            return [{"error": {"message": "the row is larger than the server accepts"}}]
        half = len(bodies) // 2
        return await self.audit(bodies[:half]) + await self.audit(bodies[half:])

    async def _send(self, method: str, path: str, body: str | None = None) -> httpx.Response:
        headers = {"content-type": "application/json", OFFLINE: json.dumps(self.offline)}
        return await self.replicas.send(
            lambda http: http.request(method, path, content=body, headers=headers)
        )

    def _answer(self, response: httpx.Response) -> Any:
        if response.status_code == httpx.codes.UNAUTHORIZED:
            raise NovelProbeError(
                f"{response.url.join('/')} needs a valid key: set --api-key or NOVELPROBE_API_KEY."
            )
        if not response.is_success or "json" not in response.headers.get("content-type", ""):
            raise NovelProbeError(f"{response.url} answered {response.status_code}: {response.text[:300]}")
        return response.json()
