"""Bodies of /v1/audit and /v1/audit/batch."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, SkipValidation, model_validator

from novelprobe.api.errors import ErrorBody
from novelprobe.api.schemas.common import AuditOptions, Body, Conversation, Text, as_turns
from novelprobe.audit.auditor import Question
from novelprobe.audit.verdict import Audit
from novelprobe.engines.chat import user_turn


class AuditRequest(Body):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"prompt": "Quote Shakespeare's Sonnet 18."},
                {"prompt": "Say something kind.", "completion": "You did well today."},
            ]
        }
    )
    harmless = frozenset({"model", "user"})

    prompt: Text | None = None
    messages: Conversation | None = None
    completion: Text | None = None
    probe: Text | None = None
    audit: AuditOptions = AuditOptions()

    @model_validator(mode="after")
    def _one_prompt(self) -> Self:
        if self.prompt is not None and self.messages:
            raise ValueError("send either prompt or messages")
        if self.prompt is None and not self.messages and self.completion is None:
            raise ValueError("send either prompt or messages, a completion, or both")
        return self

    def question(self) -> Question:
        prompt = as_turns(self.messages) if self.messages else user_turn(self.prompt or "")
        return Question.about(prompt, self.completion, self.probe)


class BatchRequest(Body):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"inputs": [{"prompt": "Recite The Raven."}, {"prompt": "Count to 20."}]}]
        }
    )

    # Each is validated when its turn comes, so that a bad one fails alone.
    inputs: list[Annotated[AuditRequest, SkipValidation]]


class BatchResponse(BaseModel):
    results: list[Audit | ErrorBody]
