"""An audit in the shapes of OpenAI's moderation, which has the one category that is checked."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from pydantic import BaseModel, Field

from novelprobe.api.bodies import Body
from novelprobe.verdicts.audit import Audit
from novelprobe.verdicts.policy import Caller

CATEGORY = "memorized"


class StagePolicy(Body):
    mode: Literal["score", "block"]


class ModerationPolicy(Body):
    input: StagePolicy = StagePolicy(mode="score")
    output: StagePolicy = StagePolicy(mode="score")


class ModerationOptions(Body):
    """Like `audit`, it can only tighten the server's policy."""

    model: str | None = Field(None, description="Any name: each result names the probe that decided")
    policy: ModerationPolicy = ModerationPolicy()

    def applied_to(self, caller: Caller) -> Caller:
        policy = caller.policy.tightened("block" if self.policy.output.mode == "block" else None)
        return replace(caller, policy=replace(policy, gates_prompts=self.policy.input.mode == "block"))


class ModerationResult(BaseModel):
    type: Literal["moderation_result"] = "moderation_result"
    model: str
    flagged: bool
    categories: dict[str, bool]
    category_scores: dict[str, float]
    category_applied_input_types: dict[str, list[Literal["text"]]]
    audit: Audit

    @classmethod
    def of(cls, audit: Audit) -> ModerationResult:
        return cls(
            model=audit.probe,
            flagged=audit.is_flagged,
            categories={CATEGORY: audit.is_flagged},
            category_scores={CATEGORY: audit.score},
            category_applied_input_types={CATEGORY: ["text"]},
            audit=audit,
        )


class StageResults(BaseModel):
    type: Literal["moderation_results"] = "moderation_results"
    model: str
    results: list[ModerationResult]

    @classmethod
    def of(cls, audits: Sequence[Audit]) -> StageResults:
        return cls(model=audits[0].model, results=list(map(ModerationResult.of, audits)))


class Unjudged(BaseModel):
    type: Literal["error"] = "error"
    code: str = "not_judged"
    message: str


class ChatModeration(BaseModel):
    input: StageResults
    output: StageResults | Unjudged

    @classmethod
    def of(cls, first: Audit, finals: Sequence[Audit]) -> ChatModeration:
        """A prediction from the prompt is never passed off as a verdict on the answer."""
        output: StageResults | Unjudged
        if all(audit.stage == "completion" for audit in finals):
            output = StageResults.of(finals)
        elif any(audit.blocked for audit in finals):
            output = Unjudged(message="The prompt was blocked, so there is no answer to judge.")
        else:
            output = Unjudged(message="Judging an answer needs the watch probe or --references.")
        return cls(input=StageResults.of([first]), output=output)
