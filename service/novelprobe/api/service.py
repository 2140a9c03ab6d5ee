"""What the routes share."""

from collections.abc import MutableMapping
from dataclasses import dataclass, field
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
from novelprobe.settings import Settings
from novelprobe.verdicts.policy import Caller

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
    guarded_prompts: MutableMapping[str, Messages] = field(default_factory=_recent_prompts)

    async def close(self) -> None:
        await self.auditor.cache.close()
        self.auditor.engine.close()


def start_service(settings: Settings) -> Service:
    """The quick checks come before the slow loading."""
    keys = KeyRing(settings)
    cache = RedisCache(settings.redis_url.get_secret_value()) if settings.redis_url else MemoryCache()
    references = ReferenceIndex.open(settings.references) if settings.references else None
    model = find_model(settings.model)
    probes = load_probes(model, settings.probe)
    engine = start_engine(model, settings.engine, settings.engine_args, probes.layers, probes.judging)
    return Service(settings, Auditor(engine, probes, cache, references), keys, Admission(settings.max_queue))


def service_of(request: Request) -> Service:
    return cast(Service, request.app.state.service)


def caller_of(request: Request) -> Caller:
    return cast(Caller, request.scope["caller"])
