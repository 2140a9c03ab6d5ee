"""What the routes share."""

import asyncio
from collections import defaultdict
from collections.abc import MutableMapping
from dataclasses import dataclass, field, replace
from typing import cast

from cachetools import TTLCache
from fastapi import Request

from novelprobe.api.keys import KeyRing
from novelprobe.engines.start import start_engine
from novelprobe.model.hosted import find_model
from novelprobe.model.tokenizer import Messages
from novelprobe.probes.probe_set import load_probes
from novelprobe.references.index import ReferenceIndex
from novelprobe.serving.admission import Admission
from novelprobe.serving.auditor import Auditor
from novelprobe.serving.cache import MemoryCache, RedisCache
from novelprobe.serving.findings import Findings
from novelprobe.serving.quotas import Quotas
from novelprobe.serving.redis_link import RedisLink
from novelprobe.settings import OFFLINE, Settings
from novelprobe.verdicts.policy import Caller, Origin

FILE_ROUTES = ("/v1/audit", "/v1/audit/batch")
REMEMBERED_CHARACTERS = 32 << 20
REMEMBERED_SECONDS = 600


def _recent_prompts() -> MutableMapping[str, Messages]:
    def size(turns: Messages) -> int:
        return sum(len(turn["content"]) + 300 for turn in turns)

    return TTLCache(REMEMBERED_CHARACTERS, REMEMBERED_SECONDS, getsizeof=size)


@dataclass
class Service:
    settings: Settings
    auditor: Auditor
    keys: KeyRing
    admission: Admission
    quotas: Quotas
    deadlines: set[asyncio.Timeout] = field(default_factory=set)  # of the requests under way
    # For each key, so that none can push out another's.
    guarded_prompts: dict[str, MutableMapping[str, Messages]] = field(
        default_factory=lambda: defaultdict(_recent_prompts)
    )

    def __post_init__(self) -> None:
        self.use_keys(self.keys)

    def use_keys(self, keys: KeyRing) -> None:
        self.keys = keys
        self.auditor.metrics.expect_keys(keys.names)

    async def close(self) -> None:
        self.quotas.close()
        await self.auditor.findings.close()
        await self.auditor.cache.close()
        self.auditor.engine.close()


def start_service(settings: Settings, keys: KeyRing | None = None) -> Service:
    """The quick checks come before the slow loading."""
    keys = keys or KeyRing(settings)
    link = RedisLink(settings.redis_url.get_secret_value()) if settings.redis_url else None
    cache = RedisCache(link) if link else MemoryCache()
    references = ReferenceIndex.open(settings.references) if settings.references else None
    model = find_model(settings.model)
    probes = load_probes(model, settings.probe)
    engine = start_engine(model, settings.engine, settings.engine_args, probes.layers, probes.judging)
    return Service(
        settings,
        Auditor(engine, probes, cache, references, Findings(settings)),
        keys,
        Admission(settings.max_queue),
        Quotas(link),
    )


def service_of(request: Request) -> Service:
    return cast(Service, request.app.state.service)


def caller_of(request: Request) -> Caller:
    caller, route = cast(Caller, request.scope["caller"]), request.scope["route"].path
    # Only the operator may keep generated text from the alerts.
    offline = request.headers.get(OFFLINE) == "true" and (caller.admin or route in FILE_ROUTES)
    return replace(caller, origin=Origin(request.scope["request_id"], route, offline=offline))
