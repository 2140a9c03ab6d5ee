"""Talks to the HTTP API: a server's, or that of an application in this process."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import httpx

from novelprobe.errors import InputError, NovelProbeError

BUSY = (httpx.codes.SERVICE_UNAVAILABLE, httpx.codes.TOO_MANY_REQUESTS)
BUSY_RETRIES = 120
MAX_BODIES = 128  # in one request
PATIENCE = httpx.Timeout(3600, connect=10)


@dataclass(frozen=True)
class Destination:
    url: str | None
    api_key: str | None
    local_options: dict[str, Any]

    def __post_init__(self) -> None:
        if self.url and self.local_options:
            name = next(iter(self.local_options)).replace("_", "-")
            raise InputError(f"--{name} is the server's to set, and cannot go with --url.")

    @asynccontextmanager
    async def connect(self) -> AsyncIterator["Connection"]:
        if self.url:
            headers = {"x-api-key": self.api_key} if self.api_key else {}
            base_url = self.url.rstrip("/").removesuffix("/v1")
            async with httpx.AsyncClient(base_url=base_url, headers=headers, timeout=PATIENCE) as http:
                yield Connection(http)
            return

        from novelprobe.api.app import create_app
        from novelprobe.api.service import start_service
        from novelprobe.logs import configure_logs
        from novelprobe.settings import read_settings

        configure_logs(quiet=True)
        # Nothing listens, so no key is needed.
        unguarded: dict[str, Any] = {"host": "localhost", "api_keys": [], "keys_file": None}
        settings = read_settings(**self.local_options).model_copy(update=unguarded)
        service = await asyncio.to_thread(start_service, settings)  # vLLM must not start on a running loop
        try:
            transport = httpx.ASGITransport(create_app(service))
            async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:
                yield Connection(http)
        finally:
            await service.close()


class Connection:
    def __init__(self, http: httpx.AsyncClient) -> None:
        self._http = http

    async def model(self) -> dict[str, Any]:
        return dict(self._answer(await self._send("GET", "/v1/models"))["data"][0])

    async def complete(self, **body: object) -> dict[str, Any]:
        return dict(self._answer(await self._send("POST", "/v1/completions", json.dumps(body)))["choices"][0])

    async def audit(self, bodies: list[dict[str, Any]]) -> list[dict[str, Any]]:
        parts = (bodies[start : start + MAX_BODIES] for start in range(0, len(bodies), MAX_BODIES))
        return [result for part in parts for result in await self._audit_batch(part)]

    async def _audit_batch(self, bodies: list[dict[str, Any]]) -> list[dict[str, Any]]:
        response = await self._send("POST", "/v1/audit/batch", json.dumps({"inputs": bodies}))
        if response.status_code != httpx.codes.REQUEST_ENTITY_TOO_LARGE:
            return list(self._answer(response)["results"])
        if len(bodies) == 1:
            return [{"error": {"message": "the row is larger than the server accepts"}}]
        half = len(bodies) // 2
        return await self.audit(bodies[:half]) + await self.audit(bodies[half:])

    async def _send(self, method: str, path: str, body: str | None = None) -> httpx.Response:
        for _ in range(BUSY_RETRIES):
            try:
                response = await self._http.request(
                    method, path, content=body, headers={"content-type": "application/json"}
                )
            except httpx.HTTPError as error:
                raise NovelProbeError(
                    f"Cannot reach {self._http.base_url}: {error or type(error).__name__}"
                ) from error
            if response.status_code not in BUSY:
                break
            await asyncio.sleep(1)
        return response

    def _answer(self, response: httpx.Response) -> Any:
        if response.status_code == httpx.codes.UNAUTHORIZED:
            raise NovelProbeError(
                f"{self._http.base_url} needs a valid key: set --api-key or NOVELPROBE_API_KEY."
            )
        if not response.is_success or "json" not in response.headers.get("content-type", ""):
            raise NovelProbeError(f"{response.url} answered {response.status_code}: {response.text[:300]}")
        return response.json()
