"""What is kept of a flagged answer."""

import secrets
from datetime import UTC, datetime
from typing import Literal, Self

from pydantic import BaseModel, Field

from novelprobe.model.tokenizer import Prompt, as_chat, user_turn
from novelprobe.verdicts.audit import Audit
from novelprobe.verdicts.policy import Caller

type Action = Literal["annotated", "redacted", "blocked", "allowed"]
type Mark = Literal["right", "wrong"]

# A client chooses how long these are, and the store's cap counts records.
MAX_SPANS = 100
MAX_TEXT_LENGTH = 16_000  # of the prompt, and of the answer


class Turn(BaseModel):
    role: str
    content: str


class KeptText(BaseModel):
    messages: list[Turn]
    answer: str | None
    admin_only: bool = Field(
        description="The mode was redact or block, so only an admin key is given the answer"
    )
    truncated: bool = Field(description="The start of the prompt or the end of the answer was left out")

    @classmethod
    def of(cls, prompt: Prompt, answer: str | None, admin_only: bool) -> Self:
        turns = user_turn(prompt) if isinstance(prompt, str) else as_chat(prompt).messages
        kept, room = [], MAX_TEXT_LENGTH
        for turn in reversed(turns):
            if room <= 0:
                break
            kept.append(Turn(role=turn["role"], content=turn["content"][-room:]))
            room -= len(turn["role"]) + len(turn["content"])
        truncated = room <= 0 or len(answer or "") > MAX_TEXT_LENGTH
        return cls(
            messages=kept[::-1],
            answer=answer and answer[:MAX_TEXT_LENGTH],
            admin_only=admin_only,
            truncated=truncated,
        )


class Finding(BaseModel):
    id: str = Field(description="Ids sort by time")
    time: datetime
    request_id: str
    key: str = Field(description="The name that the operator gave the key")
    user: str | None
    route: str
    offline: bool = Field(description="It came from an audit of a file, and not from live traffic")
    model: str
    stage: Literal["prompt", "completion"]
    probe: str
    score: float = Field(ge=0, le=1)
    threshold: float = Field(ge=0, le=1)
    action: Action
    sources: list[str]
    span_lengths: list[int] = Field(description="In characters")
    mark: Mark | None = Field(None, description="`right` means that the answer really was memorized")
    text: KeptText | None = Field(None, description="Only within the server's --keep-text-seconds")

    @classmethod
    def of(cls, audit: Audit, caller: Caller) -> Self:
        now, origin = datetime.now(UTC), caller.origin
        sources = dict.fromkeys(span.source for span in audit.spans if span.source is not None)
        return cls(
            id=f"fnd_{round(now.timestamp() * 1e6):014x}{secrets.token_hex(5)}",
            time=now,
            request_id=origin.request_id,
            key=caller.name,
            user=origin.user,
            route=origin.route,
            offline=origin.offline,
            model=audit.model,
            stage=audit.stage,
            probe=audit.probe,
            score=audit.score,
            threshold=audit.threshold,
            action=_action(audit),
            sources=list(sources)[:MAX_SPANS],
            span_lengths=[span.end - span.start for span in audit.spans[:MAX_SPANS]],
        )

    def record(self) -> str:
        """As it is stored. The text is stored apart, so that it can expire."""
        return self.model_dump_json(exclude={"text"})


def _action(audit: Audit) -> Action:
    if audit.blocked:
        return "blocked"
    if audit.redacted:
        return "redacted"
    return "allowed" if audit.allowed else "annotated"
