"""The audit that every interface returns."""

from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel, Field

from novelprobe.model.channels import Channel

REFERENCES = "references"
LOOKAHEAD = "lookahead"


class Span(BaseModel):
    start: int = Field(description="In characters (Unicode code points) of its channel's text")
    end: int
    score: float
    source: str | None = Field(description="The title of the matching reference")
    channel: Channel = Field(
        "content", description="The text of `tool_calls` is the calls' arguments, joined"
    )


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
    cached: bool
    model: str

    @classmethod
    def of_prompt(
        cls, model: str, scores: dict[str, float], probe: str, threshold: float, cached: bool
    ) -> "Audit":
        given = {"model": model, "scores": scores, "stage": "prompt", "spans": [], "cached": cached}
        return cls.model_validate(given | _decision(probe, scores[probe], threshold, blocks=False))

    def overruled(self, scores: dict[str, float], probe: str, threshold: float, blocks: bool) -> "Audit":
        """With more scores, of which `probe`'s now decides."""
        decision = _decision(probe, scores[probe], threshold, blocks)
        return self.model_copy(update={"scores": self.scores | scores, **decision})


def _decision(probe: str, score: float, threshold: float, blocks: bool) -> dict[str, object]:
    verdict, blocked = ("memorized", blocks) if score >= threshold else ("novel", False)
    return {"verdict": verdict, "score": score, "threshold": threshold, "probe": probe, "blocked": blocked}


def gravest(audits: Iterable[Audit]) -> Audit:
    return max(audits, key=lambda audit: (audit.blocked, audit.verdict == "memorized", audit.score))
