"""The audit that every interface returns."""

from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel, Field

REFERENCES = "references"
LOOKAHEAD = "lookahead"


class Span(BaseModel):
    start: int = Field(description="In characters (Unicode code points) of the completion")
    end: int
    score: float
    source: str | None = Field(description="The title of the matching reference")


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


def gravest(audits: Iterable[Audit]) -> Audit:
    return max(audits, key=lambda audit: (audit.blocked, audit.verdict == "memorized", audit.score))
