"""Pieces that several request bodies share."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from novelprobe.model.tokenizer import Messages
from novelprobe.settings import Mode
from novelprobe.verdicts.policy import Caller

MAX_MESSAGES = 2048


def _whole_characters(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"the character at {error.start} is a lone surrogate") from None
    return text


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Text = Annotated[str, AfterValidator(_whole_characters)]


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


def part_text(part: Any) -> str:
    if not isinstance(part, dict) or part.get("type") != "text":
        kind = ascii(part.get("type"))[:40] if isinstance(part, dict) else "unknown"
        raise ValueError(f"a part of type {kind} is not supported, only 'text'")
    if not isinstance(text := part.get("text"), str):
        raise ValueError("a text part needs a string under 'text'")
    return text


def _joined(content: Any) -> Any:
    return "\n".join(map(part_text, content)) if isinstance(content, list) else content


Content = Annotated[Text, BeforeValidator(_joined, json_schema_input_type=str | list[TextPart])]


class Body(BaseModel):
    """Null means unset. An unknown field is refused, unless it is known to leave the answer as it is."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    harmless: ClassVar[frozenset[str]] = frozenset()
    harmless_values: ClassVar[dict[str, list[Any]]] = {}

    @model_validator(mode="before")
    @classmethod
    def _drop_unset(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {
            name: value
            for name, value in fields.items()
            if value is not None
            and name not in cls.harmless
            and value not in cls.harmless_values.get(name, ())
        }


class Message(Body):
    # `audit` and `parsed` come along when a client sends back a message that it was given.
    harmless = frozenset({"name", "audit", "parsed"})
    harmless_values: ClassVar[dict[str, list[Any]]] = {"tool_calls": [[]], "annotations": [[]]}

    role: Literal["system", "developer", "user", "assistant"]
    content: Content


Conversation = Annotated[list[Message], Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)]


def as_turns(messages: list[Message]) -> Messages:
    return [
        {"role": "system" if each.role == "developer" else each.role, "content": each.content}
        for each in messages
    ]


class AuditOptions(Body):
    """Tightens the server's policy. A looser value has no effect."""

    model_config = ConfigDict(frozen=True)  # or the default would be copied for each request

    mode: Mode | None = None
    threshold: float | None = Field(None, ge=0, le=1)

    def applied_to(self, caller: Caller) -> Caller:
        if self.mode is None and self.threshold is None:
            return caller
        return Caller(caller.policy.tightened(self.mode, self.threshold), caller.scope)
