"""When a score counts as memorized, and when that ends an answer."""

from dataclasses import dataclass, replace

from novelprobe.references.index import ReferenceIndex
from novelprobe.settings import DEFAULT_MARKER, MODES, Mode


@dataclass(frozen=True)
class Policy:
    mode: Mode = "annotate"
    threshold: float | None = None  # the operator's, in place of each probe's own
    ceiling: float = 1.0  # a request's, which can only lower the others
    gates_prompts: bool = False  # a flagged prompt is blocked, with no wait for what the watch will say
    allowed: tuple[ReferenceIndex, ...] = ()  # works that may be recited
    marker: str = DEFAULT_MARKER

    @property
    def blocks(self) -> bool:
        return self.mode == "block"

    @property
    def withholds(self) -> bool:
        return self.mode != "annotate"

    def threshold_for(self, probes_own: float) -> float:
        return min(probes_own if self.threshold is None else self.threshold, self.ceiling)

    def enforcing(self) -> Policy:
        """For an answer that is written elsewhere, where no watch can stop it later."""
        return replace(self, mode="block", gates_prompts=True)

    def tightened(self, mode: Mode | None, threshold: float | None = None) -> Policy:
        return replace(
            self,
            mode=max(self.mode, mode or self.mode, key=MODES.index),
            ceiling=self.ceiling if threshold is None else min(threshold, self.ceiling),
        )


@dataclass(frozen=True)
class Origin:
    """What an operator needs to trace a request."""

    request_id: str = ""
    route: str = ""
    user: str | None = None  # the client's own name for its user
    offline: bool = False  # an audit of a file, which is counted apart from live traffic


@dataclass(frozen=True)
class Caller:
    policy: Policy = Policy()
    scope: str = ""  # callers share cached scores and prefixes only within a scope
    name: str = ""  # of the key, as the operator chose it
    admin: bool = False
    origin: Origin = Origin()
