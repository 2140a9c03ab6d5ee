"""Lists, marks and exports the findings that one caller may see."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import batched
from operator import attrgetter

from pydantic import ValidationError
from pydantic_core import to_json

from novelprobe.errors import InputError
from novelprobe.serving.findings.filters import Filters
from novelprobe.serving.findings.memory_store import PAGE_SIZE, MemoryStore, Page
from novelprobe.serving.findings.record import Finding, KeptText, Mark
from novelprobe.serving.findings.redis_store import RedisStore
from novelprobe.serving.findings.thresholds import ScoreTally, Thresholds

type Store = MemoryStore | RedisStore

CLOCK_SKEW = 60  # the seconds by which replicas may disagree


class NoFindingError(InputError):
    code = "finding_not_found"


class FindingsReader:
    """It works a page at a time, and gives the event loop a turn after each."""

    def __init__(self, store: Store, keys: Sequence[str], admin: bool, max_marks: int) -> None:
        self._store, self._keys, self._admin, self._max_marks = store, keys, admin, max_marks

    async def newest(self, filters: Filters, limit: int) -> list[Finding]:
        best: list[Finding] = []
        floor = filters.since.timestamp() if filters.since else 0.0  # nothing older can be among the best
        streams = [offline for offline in (False, True) if filters.offline in (None, offline)]
        for key in self._keys:
            marked = await self._marked(key)
            best = _newest_first([*best, *filter(filters.matches, marked.values())])[:limit]
            for offline in streams if filters.mark in (None, "none") else ():
                async for page in self._store.newest(key, offline):
                    unmarked = (each for each in _parsed(page, *_needles(filters)) if each.id not in marked)
                    best = _newest_first([*best, *filter(filters.matches, unmarked)])[:limit]
                    if len(best) == limit:
                        floor = best[-1].time.timestamp()
                    await asyncio.sleep(0)
                    if page.rest_before + CLOCK_SKEW < floor:
                        break
        return [each async for each in self._with_text(best)]

    async def export(self, filters: Filters) -> AsyncIterator[Finding]:
        """Every marked finding that matches. Texts are fetched as the result is read."""
        found: list[Finding] = []
        for key in self._keys:
            found += filter(filters.matches, (await self._marked(key)).values())
        return self._with_text(_newest_first(found))

    async def mark(self, finding_id: str, mark: Mark | None) -> Finding:
        finding = await self._find(finding_id)
        if mark and not finding.mark and await self._store.count_marked(finding.key) >= self._max_marks:
            raise InputError(
                f"This key has {self._max_marks} marked findings, which is the limit. "
                "Export them and clear some marks, or raise --max-findings."
            )
        finding.mark = mark
        await self._store.save_mark(finding)
        return await anext(self._with_text([finding]))

    async def thresholds(self, days: int, offline: bool) -> Thresholds:
        tally = ScoreTally(days, offline)
        for key in self._keys:
            tally.add_counts(await self._store.counts(key))
            await asyncio.sleep(0)
            for finding in (await self._marked(key)).values():
                tally.add_mark(finding)
        return tally.result()

    async def _find(self, finding_id: str) -> Finding:
        store = self._store
        for key in self._keys:
            for pages in (store.marked(key), store.newest(key, False), store.newest(key, True)):
                async for page in pages:
                    for finding in _parsed(page, finding_id):
                        if finding.id == finding_id:
                            return finding
                    await asyncio.sleep(0)
        raise NoFindingError("This key has no such finding. Newer ones may have pushed it out.")

    async def _marked(self, key: str) -> dict[str, Finding]:
        marked: dict[str, Finding] = {}
        async for page in self._store.marked(key):
            marked |= {finding.id: finding for finding in _parsed(page)}
            await asyncio.sleep(0)
        return marked

    async def _with_text(self, findings: Sequence[Finding]) -> AsyncIterator[Finding]:
        for page in batched(findings, PAGE_SIZE):
            for finding, record in zip(page, await self._store.texts(page), strict=True):
                text = KeptText.model_validate_json(record) if record else None
                # Or a client could read here what was withheld from it.
                if text and text.admin_only and not self._admin:
                    text.answer = None
                yield finding.model_copy(update={"text": text})
            await asyncio.sleep(0)


def _newest_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=attrgetter("id"), reverse=True)


def _needles(filters: Filters) -> list[str]:
    """What the JSON of a matching record must contain. Looking for it costs far less than parsing."""
    return [to_json(value).decode() for value in (filters.request_id, filters.user) if value is not None]


def _parsed(page: Page, *needles: str) -> Iterator[Finding]:
    records = page.records
    for needle in needles:
        records = [record for record in records if needle in record]
    for record in records:
        with suppress(ValidationError):  # one corrupt entry in Redis must not hide the rest
            yield Finding.model_validate_json(record)
