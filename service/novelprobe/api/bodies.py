"""Pieces that several request bodies share."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import from_json, to_json

from novelprobe.settings import Mode
from novelprobe.verdicts.policy import Caller

TEXT_PARTS = ("text", "input_text", "output_text", "reasoning_text")  # the last three are the Responses API's


def _whole_characters(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"the character at {error.start} is a lone surrogate") from None
    return text


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Text = Annotated[str, AfterValidator(_whole_characters)]


def json_up_to(limit: int) -> BeforeValidator:
    """For free-form JSON, which a template or a grammar will walk."""

    def check(value: Any) -> Any:
        try:
            from_json(text := to_json(value), allow_inf_nan=False)
        except ValueError:
            raise ValueError("this is nested too deeply, or holds a lone surrogate or NaN") from None
        if len(text) > limit:
            raise ValueError(f"this has {len(text)} bytes of JSON; the limit is {limit}")
        return value

    return BeforeValidator(check)


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


def part_text(part: Any) -> str:
    if not isinstance(part, dict) or part.get("type") not in TEXT_PARTS:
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


class AuditOptions(Body):
    """Tightens the server's policy. A looser value has no effect."""

    model_config = ConfigDict(frozen=True)  # or the default would be copied for each request

    mode: Mode | None = None
    threshold: float | None = Field(None, ge=0, le=1)

    def applied_to(self, caller: Caller) -> Caller:
        if self.mode is None and self.threshold is None:
            return caller
        return replace(caller, policy=caller.policy.tightened(self.mode, self.threshold))
