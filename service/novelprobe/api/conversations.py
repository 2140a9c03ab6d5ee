"""A conversation with its tools and its template's arguments, as generation and audit routes take it."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from novelprobe.api.bodies import Body, Content, Text, json_up_to
from novelprobe.model.tokenizer import Chat

MAX_MESSAGES = 2048
MAX_TOOLS = 128
MAX_TOOLS_BYTES = 128 << 10
MAX_TEMPLATE_ARGS_BYTES = 16 << 10

FunctionName = Annotated[str, Field(pattern=r"^[a-zA-Z0-9_.-]{1,64}$")]
type ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
TemplateArgs = Annotated[dict[str, Any], json_up_to(MAX_TEMPLATE_ARGS_BYTES)]


class Function(Body):
    name: FunctionName
    description: str = ""
    parameters: dict[str, Any] = Field(default_factory=lambda: {"type": "object", "properties": {}})
    strict: bool = False


class Tool(Body):
    type: Literal["function"]
    function: Function

    def as_given_to_templates(self) -> dict[str, Any]:
        return self.model_dump(exclude=None if self.function.strict else {"function": {"strict"}})


class FunctionCall(Body):
    harmless = frozenset({"parsed_arguments"})

    name: Text
    arguments: Text


class ToolCall(Body):
    harmless = frozenset({"index"})

    id: Text
    type: Literal["function"] = "function"
    function: FunctionCall


class Message(Body):
    # `audit` and `parsed` come along when a client sends back a message that it was given.
    harmless = frozenset({"name", "audit", "parsed"})
    harmless_values: ClassVar[dict[str, list[Any]]] = {"tool_calls": [[]], "annotations": [[]]}

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Content | None = Field(None, description="Only the assistant may leave it out")
    reasoning: Text | None = None
    reasoning_content: Text | None = Field(None, description="Another name for `reasoning`")
    tool_calls: Annotated[list[ToolCall], Field(max_length=MAX_TOOLS, fail_fast=True)] | None = None
    tool_call_id: Text | None = None

    @model_validator(mode="after")
    def _fits_its_role(self) -> Self:
        if self.role != "assistant" and self.content is None:
            raise ValueError(f"a message with the role {self.role} needs content")
        if self.role != "assistant" and (self.tool_calls or self.reasoning or self.reasoning_content):
            raise ValueError("only the assistant's messages have tool_calls or reasoning")
        return self

    def as_turn(self) -> dict[str, Any]:
        turn = {
            "role": "system" if self.role == "developer" else self.role,
            "content": self.content or "",
            "reasoning": self.reasoning or self.reasoning_content,
            "tool_calls": [call.model_dump() for call in self.tool_calls or []] or None,
            "tool_call_id": self.tool_call_id,
        }
        return {name: value for name, value in turn.items() if value is not None}


Conversation = Annotated[list[Message], Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)]


class ChatOptions(Body):
    tools: Annotated[list[Tool], Field(max_length=MAX_TOOLS, fail_fast=True), json_up_to(MAX_TOOLS_BYTES)] = (
        Field(default_factory=list)
    )
    chat_template_kwargs: TemplateArgs = Field(default_factory=dict)
    reasoning_effort: ReasoningEffort | None = None

    def chat(self, messages: list[Message]) -> Chat:
        arguments = self.chat_template_kwargs
        if effort := self.reasoning_effort:
            arguments = {"enable_thinking": effort != "none", **arguments, "reasoning_effort": effort}
        tools = [tool.as_given_to_templates() for tool in self.tools]
        return Chat([message.as_turn() for message in messages], arguments, tools=tools)
