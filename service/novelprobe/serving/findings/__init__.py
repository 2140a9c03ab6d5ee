"""Leaves a record of each flagged answer, in the log and in a capped store."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import structlog
from redis.exceptions import RedisError

from novelprobe.errors import OverloadedError
from novelprobe.model.tokenizer import Prompt
from novelprobe.serving.findings.memory_store import MemoryStore
from novelprobe.serving.findings.reader import FindingsReader, Store
from novelprobe.serving.findings.record import Finding, KeptText
from novelprobe.serving.findings.redis_store import RedisStore
from novelprobe.serving.findings.thresholds import bucket_of
from novelprobe.settings import Settings
from novelprobe.verdicts.audit import Audit
from novelprobe.verdicts.policy import Caller

log = structlog.get_logger()


class FindingsUnavailableError(OverloadedError):
    code = "findings_unavailable"


class Findings:
    def __init__(self, settings: Settings | None = None) -> None:
        """With no settings, findings are only logged."""
        self._limit = settings.max_findings if settings else 0
        self._keep_text_seconds = settings.keep_text_seconds if settings else 0
        self._store: Store
        if settings and settings.redis_url:
            self._store = RedisStore(
                settings.redis_url.get_secret_value(), self._limit, self._keep_text_seconds
            )
        else:
            self._store = MemoryStore(self._limit, self._keep_text_seconds)
        self._reading: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def add(self, audit: Audit, caller: Caller, prompt: Prompt, answer: str | None) -> None:
        """Takes each answer's last audit, flagged or not. It never waits, so a cancelled task may call it."""
        if audit.verdict not in ("memorized", "novel"):
            return
        self._store.count(caller.name, bucket_of(audit, caller.origin.offline))
        if audit.verdict == "memorized" or audit.blocked or audit.redacted:
            finding = Finding.of(audit, caller)
            log.info("finding", **finding.model_dump(exclude={"time", "mark", "text"}))
            # By the mode and not the action, as a client can leave while text is still held back.
            text = KeptText.of(prompt, answer, caller.policy.withholds) if self._keep_text_seconds else None
            self._store.append(finding, text.model_dump_json() if text else None)

    @asynccontextmanager
    async def read(self, caller: Caller, key: str | None = None) -> AsyncIterator[FindingsReader]:
        """Opens the findings that `caller` may see, of the key with that name if one is given.

        A caller has one read at a time, so its searches cannot take over the event loop.
        """
        try:
            async with self._reading[caller.name]:
                known = await self._store.key_names()
                keys = [
                    name for name in known if (caller.admin or name == caller.name) and key in (None, name)
                ]
                yield FindingsReader(self._store, keys, caller.admin, self._limit)
        except (RedisError, OSError) as error:
            raise FindingsUnavailableError(
                "Findings cannot be read now, because Redis is down, full or read-only. "
                "New ones are still logged, and will be stored when it is back."
            ) from error

    async def close(self) -> None:
        await self._store.close()
