"""What other thresholds would have flagged. A novel answer leaves no finding, so every score is counted."""

import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime

from pydantic import BaseModel, Field

from novelprobe.serving.findings.record import Finding
from novelprobe.verdicts.audit import LOOKAHEAD, Audit

THRESHOLDS = [step / 100 for step in range(101)]
KEPT_DAYS = 30
DAY = 24 * 3600


class ThresholdRow(BaseModel):
    threshold: float
    flagged: int = Field(description="Answers that scored this much or more")
    unknown: int = Field(
        description="Answers that may have been cut short at a lower score, which might have risen"
    )
    right: int = Field(description="Of the flagged, those that are marked so")
    wrong: int


class ProbeThresholds(BaseModel):
    probe: str
    answers: int = Field(description="Those that this probe decided")
    flagged: int = Field(description="At the threshold of their time")
    thresholds: list[ThresholdRow]


class Thresholds(BaseModel):
    since: datetime = Field(description="The start of the first day that has counts")
    data: list[ProbeThresholds]


def today() -> int:
    return int(time.time() // DAY)


def was_cut_short(probe: str, stage: str, blocked: bool) -> bool:
    """Whether a flagged answer may have scored higher, had it or its draft gone on."""
    return probe == LOOKAHEAD or (blocked and stage == "completion")


def bucket_of(audit: Audit, offline: bool) -> str:
    """The name of the count that this answer adds to."""
    is_cut = was_cut_short(audit.probe, audit.stage, audit.blocked)
    outcome = "novel" if audit.verdict == "novel" else "cut" if is_cut else "flagged"
    return f"{today()} {offline:d} {_step(audit.score)} {outcome} {audit.probe}"


def is_stale(bucket: str) -> bool:
    return bucket < str(today() - KEPT_DAYS + 1)


class ScoreTally:
    """Adds up the counts and the marks of several keys."""

    def __init__(self, days: int, offline: bool) -> None:
        self._first_day, self._offline = today() - days + 1, offline
        self._days: set[int] = set()
        # By probe, then by outcome or mark, then by step.
        self._counts: dict[str, dict[str, list[int]]]
        self._counts = defaultdict(lambda: defaultdict(lambda: [0] * len(THRESHOLDS)))

    def add_counts(self, counts: Mapping[str, int]) -> None:
        for bucket, count in counts.items():
            day, offline, step, outcome, probe = bucket.split(" ", 4)
            if int(day) >= self._first_day and int(offline) == self._offline:
                self._days.add(int(day))
                self._counts[probe][outcome][int(step)] += count

    def add_mark(self, finding: Finding) -> None:
        is_counted = finding.offline == self._offline and finding.time.timestamp() >= self._first_day * DAY
        if finding.mark and is_counted:
            self._counts[finding.probe][finding.mark][_step(finding.score)] += 1

    def result(self) -> Thresholds:
        return Thresholds(
            since=datetime.fromtimestamp(min(self._days, default=self._first_day) * DAY, UTC),
            data=[_by_threshold(probe, counts) for probe, counts in sorted(self._counts.items())],
        )


def _by_threshold(probe: str, counts: Mapping[str, list[int]]) -> ProbeThresholds:
    def from_step(step: int, *outcomes: str) -> int:
        return sum(sum(counts[outcome][step:]) for outcome in outcomes)

    rows = [
        ThresholdRow(
            threshold=threshold,
            flagged=from_step(step, "novel", "flagged", "cut"),
            unknown=sum(counts["cut"][:step]),
            right=from_step(step, "right"),
            wrong=from_step(step, "wrong"),
        )
        for step, threshold in enumerate(THRESHOLDS)
    ]
    flagged = from_step(0, "flagged", "cut")
    return ProbeThresholds(probe=probe, answers=rows[0].flagged, flagged=flagged, thresholds=rows)


def _step(score: float) -> int:
    return bisect_right(THRESHOLDS, score) - 1
