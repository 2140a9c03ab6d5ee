"""Builds an auditor from settings, doing the quick checks before the slow loading."""

from novelprobe.audit.auditor import Auditor
from novelprobe.audit.cache import MemoryCache, RedisCache
from novelprobe.engines.hosted import find_model
from novelprobe.engines.start import start_engine
from novelprobe.probes.probe_set import load_probes
from novelprobe.references.index import ReferenceIndex
from novelprobe.settings import Settings


def start_auditor(settings: Settings) -> Auditor:
    cache = RedisCache(settings.redis_url.get_secret_value()) if settings.redis_url else MemoryCache()
    references = ReferenceIndex.open(settings.references) if settings.references else None
    model = find_model(settings.model)
    probes = load_probes(model, settings.probe)
    return Auditor(start_engine(model, settings.engine, settings.engine_args), probes, cache, references)
