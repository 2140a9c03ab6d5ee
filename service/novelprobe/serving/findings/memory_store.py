"""Keeps findings in this process.

In both stores, each API key has its own capped streams of live and of offline findings, so that a flood
pushes out nothing of another's. It also has copies of its marked findings, and counts of its scores.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterator, Mapping, Sequence
from itertools import batched
from typing import NamedTuple

from novelprobe.serving.findings.record import Finding
from novelprobe.serving.findings.texts import Texts
from novelprobe.serving.findings.thresholds import is_stale, today

PAGE_SIZE = 200  # other requests get a turn between pages


class Page(NamedTuple):
    records: list[str]
    rest_before: float = math.inf  # the pages that follow were made before this time


def stream_of(key: str, offline: bool) -> str:
    return f"{'offline' if offline else 'live'}:{key}"


class MemoryStore:
    def __init__(self, limit: int, keep_text_seconds: int) -> None:
        # As JSON, which is smaller than the objects and gives the garbage collector nothing to walk.
        self._streams: dict[str, deque[tuple[float, str]]] = defaultdict(lambda: deque(maxlen=limit))
        self._marked: dict[str, dict[str, str]] = defaultdict(dict)
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._texts = Texts(keep_text_seconds)
        self._day = today()

    def count(self, key: str, bucket: str) -> None:
        if self._day != today():
            self._day = today()
            for counts in self._counts.values():
                for stale in list(filter(is_stale, counts)):
                    del counts[stale]
        self._counts[key][bucket] += 1

    def append(self, finding: Finding, text: str | None) -> None:
        stream = stream_of(finding.key, finding.offline)
        self._streams[stream].append((finding.time.timestamp(), finding.record()))
        if text:
            self._texts.put(stream, finding.id, text)

    async def key_names(self) -> list[str]:
        return list(self._counts)

    async def counts(self, key: str) -> Mapping[str, int]:
        return self._counts[key]

    async def newest(self, key: str, offline: bool) -> AsyncIterator[Page]:
        entries = list(reversed(self._streams[stream_of(key, offline)]))
        for page in batched(entries, PAGE_SIZE):
            yield Page([record for _, record in page], page[-1][0])

    async def marked(self, key: str) -> AsyncIterator[Page]:
        records = list(self._marked[key].values())
        for page in batched(records, PAGE_SIZE):
            yield Page(list(page))

    async def count_marked(self, key: str) -> int:
        return len(self._marked[key])

    async def save_mark(self, finding: Finding) -> None:
        if finding.mark:
            self._marked[finding.key][finding.id] = finding.record()
        else:
            self._marked[finding.key].pop(finding.id, None)

    async def texts(self, findings: Sequence[Finding]) -> list[str | None]:
        entries = (self._texts.get(stream_of(each.key, each.offline), each.id) for each in findings)
        return [entry[0] if entry else None for entry in entries]

    async def close(self) -> None:
        """Nothing outlives the process."""
