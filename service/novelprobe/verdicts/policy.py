"""When a score counts as memorized, and when that ends an answer."""

from dataclasses import dataclass, replace

from novelprobe.settings import Mode


@dataclass(frozen=True)
class Policy:
    mode: Mode = "annotate"
    threshold: float | None = None  # the operator's, in place of each probe's own
    ceiling: float = 1.0  # a request's, which can only lower the others
    gates_prompts: bool = False  # a flagged prompt is blocked, with no wait for what the watch will say

    @property
    def blocks(self) -> bool:
        return self.mode == "block"

    def threshold_for(self, probes_own: float) -> float:
        return min(probes_own if self.threshold is None else self.threshold, self.ceiling)

    def enforcing(self) -> "Policy":
        """For an answer that is written elsewhere, where no watch can stop it later."""
        return replace(self, mode="block", gates_prompts=True)

    def tightened(self, mode: Mode | None, threshold: float | None = None) -> "Policy":
        return replace(
            self,
            mode="block" if mode == "block" else self.mode,
            ceiling=self.ceiling if threshold is None else min(threshold, self.ceiling),
        )


@dataclass(frozen=True)
class Caller:
    policy: Policy = Policy()
    scope: str = ""  # callers share cached scores and prefixes only within a scope
