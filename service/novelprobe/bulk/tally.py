"""Counts a run's verdicts."""

from pydantic import BaseModel


class Rate(BaseModel):
    memorized: int = 0
    allowed: int = 0  # rows that recite only what may be recited, which are not among the memorized
    rows: int = 0

    @property
    def value(self) -> float:
        return self.memorized / max(self.rows, 1)

    def __str__(self) -> str:
        return f"{self.value:.1%} ({self.memorized} of {self.rows})"


class Tally(BaseModel):
    """Judged answers and predictions are counted apart, so that many of one cannot hide the other."""

    judged: Rate = Rate()
    predicted: Rate = Rate()
    failed: int = 0
    done: int = 0

    def exceeds(self, limit: float) -> bool:
        return max(self.judged.value, self.predicted.value) > limit

    def summary(self) -> str:
        rates = str(self.judged if self.judged.rows else self.predicted)
        if self.judged.rows and self.predicted.rows:
            rates = f"{self.judged} judged, {self.predicted} predicted"
        others = {
            "Allowed recitations": self.judged.allowed + self.predicted.allowed,
            "Bad rows": self.failed,
        }
        return f"Memorization rate: {rates}." + "".join(f" {name}: {n}." for name, n in others.items() if n)
