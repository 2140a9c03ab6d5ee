"""The audit that every interface returns."""

from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel, Field

from novelprobe.model.channels import Channel

REFERENCES = "references"
LOOKAHEAD = "lookahead"
ONLY_RECITES = "and did little else"
BREAKS_SCHEMA = "and would not fit its schema with the recitation removed"


class Span(BaseModel):
    start: int = Field(description="In characters (Unicode code points) of its channel's text")
    end: int
    score: float
    source: str | None = Field(description="The title of the matching reference")
    channel: Channel = Field(
        "content", description="The text of `tool_calls` is the calls' arguments, joined"
    )
    allowed: bool = Field(False, description="The work may be recited, so the span was not withheld")


class Audit(BaseModel):
    verdict: Literal["memorized", "novel", "member", "non-member"] = Field(
        description="The last two come from the membership probe alone"
    )
    score: float = Field(ge=0, le=1)
    threshold: float
    probe: str
    stage: Literal["prompt", "completion"]
    scores: dict[str, float]
    spans: list[Span]
    blocked: bool
    redacted: bool = Field(False, description="Some of the text was replaced by the marker")
    allowed: bool = Field(False, description="All that was found may be recited, so nothing was withheld")
    reason: str | None = Field(None, description="Why it was blocked, in a sentence")
    cached: bool
    model: str

    @classmethod
    def of_prompt(
        cls, model: str, scores: dict[str, float], probe: str, threshold: float, cached: bool
    ) -> Audit:
        given = {"model": model, "scores": scores, "stage": "prompt", "spans": [], "cached": cached}
        return cls.model_validate(given | _decision(probe, scores[probe], threshold))

    @property
    def is_flagged(self) -> bool:
        """Memorized, and not allowed."""
        return self.verdict == "memorized" and not self.allowed

    def overruled(self, scores: dict[str, float], probe: str, threshold: float) -> Audit:
        """With more scores, of which `probe`'s now decides."""
        decision = _decision(probe, scores[probe], threshold)
        return self.model_copy(update={"scores": self.scores | scores, **decision})

    def block(self, why_not_redacted: str = "") -> None:
        """Says why too, but never in the answer's words."""
        self.blocked, self.allowed = True, False
        scored = f"{self.probe} scored {self.score:.2f}, and the threshold is {self.threshold:.2f}"
        if self.stage == "prompt":
            self.reason = f"Blocked at the prompt, because the answer was expected to recite ({scored})."
            return
        sources = dict.fromkeys(f'"{span.source}"' for span in self.spans if span.source and not span.allowed)
        recited = " and ".join(list(sources)[:3]) or f"memorized text ({scored})"
        cause = f"{recited} {why_not_redacted}".rstrip()
        self.reason = f"Blocked at the completion, because the answer recited {cause}."


def _decision(probe: str, score: float, threshold: float) -> dict[str, object]:
    verdict = "memorized" if score >= threshold else "novel"
    undone = {"blocked": False, "reason": None}
    return {"verdict": verdict, "score": score, "threshold": threshold, "probe": probe, **undone}


def gravest(audits: Iterable[Audit]) -> Audit:
    return max(
        audits, key=lambda each: (each.blocked, each.redacted, each.is_flagged, each.allowed, each.score)
    )
