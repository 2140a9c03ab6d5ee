"""Sends each request to the least busy of several servers, and to another if that one is lost."""

import asyncio
import sys
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import httpx
from tqdm import tqdm

from novelprobe.errors import EngineDeadError, InputError, NovelProbeError

type Call = Callable[[httpx.AsyncClient], Coroutine[Any, Any, httpx.Response]]

ATTEMPTS = 3  # for each replica
RETRY_SECONDS = 1
CHECK_SECONDS = 15  # between checks of a replica, and for its answer to one
# How long one request waits, in all, for full servers and for the key's limit.
PATIENCE: dict[int, int] = {httpx.codes.SERVICE_UNAVAILABLE: 120, httpx.codes.TOO_MANY_REQUESTS: 3600}
GATEWAY_ERRORS = (httpx.codes.BAD_GATEWAY, httpx.codes.GATEWAY_TIMEOUT)


@dataclass(eq=False)
class Replica:
    http: httpx.AsyncClient
    busy: int = 0
    is_lost: bool = False

    async def request(self, call: Call) -> httpx.Response:
        """A host that has vanished closes no connection, so a long wait is checked on."""
        request = asyncio.create_task(call(self.http))
        self.busy += 1
        try:
            while not (await asyncio.wait([request], timeout=CHECK_SECONDS))[0]:
                await self.http.get("/healthz", timeout=CHECK_SECONDS)
            response = request.result()
        finally:
            self.busy -= 1
            request.cancel()
        is_dead = response.is_server_error and EngineDeadError.code in response.text
        if is_dead or response.status_code in GATEWAY_ERRORS:
            raise httpx.HTTPError(f"it answered {response.status_code}: {response.text[:300]}")
        return response

    async def setup(self) -> object:
        """What decides its verdicts, or None if it does not say."""
        with suppress(httpx.HTTPError, ValueError, LookupError, TypeError):
            (model,) = (await self.http.get("/v1/models", timeout=CHECK_SECONDS)).json()["data"]
            return model["id"], model["probes"]
        return None


class Replicas:
    def __init__(self, clients: Sequence[httpx.AsyncClient]) -> None:
        self._all = [Replica(http) for http in clients]
        self._trusted = self._all[:1]  # those that have shown the run's setup
        self._setup: object = None
        self._has_told_of_limit = False

    def __len__(self) -> int:
        return len(self._all)

    async def compare(self) -> None:
        """Finds the replicas that answer, and refuses a mix of models or thresholds."""
        setups = dict(zip(self._all, await asyncio.gather(*map(Replica.setup, self._all)), strict=True))
        if not (answering := [replica for replica, setup in setups.items() if setup]):
            return  # the first request will say why
        self._trusted, self._setup = answering, setups[answering[0]]
        for replica, setup in setups.items():
            if not setup:
                self._lose(replica, "it cannot be reached, or refuses this key")
            elif setup != self._setup:
                urls = f"{answering[0].http.base_url} and {replica.http.base_url}"
                raise InputError(
                    f"{urls} differ in their model or thresholds, so their verdicts cannot be mixed."
                )

    async def recover(self) -> None:
        """Takes lost replicas back as they return. It runs until it is cancelled."""
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            for replica in self._all:
                if replica.is_lost and self._setup and await replica.setup() == self._setup:
                    replica.is_lost = False
                    if replica not in self._trusted:
                        self._trusted.append(replica)

    async def send(self, call: Call) -> httpx.Response:
        tries: Counter[Replica] = Counter()
        waited: Counter[int] = Counter()
        failures = 0
        while True:
            replica = min(self._trusted, key=lambda each: (each.is_lost, tries[each], each.busy))
            tries[replica] += 1
            try:
                response = await replica.request(call)
            except httpx.HTTPError as error:
                cause, failures = str(error) or type(error).__name__, failures + 1
                if failures >= ATTEMPTS * len(self._trusted):
                    raise NovelProbeError(f"Cannot reach {replica.http.base_url}: {cause}") from error
                self._lose(replica, cause)
                await asyncio.sleep(RETRY_SECONDS)
                continue
            replica.is_lost, status = False, response.status_code
            if waited[status] >= PATIENCE.get(status, 0):
                return response
            if status == httpx.codes.TOO_MANY_REQUESTS and not self._has_told_of_limit:
                self._has_told_of_limit = True
                tqdm.write("The key is at its limit, so the run waits as the server asks.", sys.stderr)
            asked = response.headers.get("retry-after", "")
            seconds = min(max(int(asked) if asked.isdecimal() else 0, RETRY_SECONDS), PATIENCE[status])
            waited[status] += seconds
            await asyncio.sleep(seconds)

    def _lose(self, replica: Replica, cause: str) -> None:
        if not replica.is_lost and len(self) > 1:
            tqdm.write(f"Going on without {replica.http.base_url}: {cause}", sys.stderr)
        replica.is_lost = True
