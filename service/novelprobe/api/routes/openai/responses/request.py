"""A Responses request, and the chat request that it amounts to."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from novelprobe.api.bodies import Body, Content, Text, json_up_to
from novelprobe.api.conversations import (
    MAX_MESSAGES,
    MAX_TOOLS,
    MAX_TOOLS_BYTES,
    Function,
    ReasoningEffort,
    TemplateArgs,
)
from novelprobe.api.routes.openai.chat_request import ChatRequest, JsonSchema, Named, PlainFormat, ToolMode
from novelprobe.api.routes.openai.reply import Json
from novelprobe.api.routes.openai.requests import GenerationRequest

STATELESS = "this server stores nothing, so send the whole conversation in `input`, and set `store` to false"


class Item(Body):
    harmless = frozenset({"id", "status", "phase", "summary", "encrypted_content", "parsed_arguments"})


class MessageItem(Item):
    type: Literal["message"] = "message"
    role: Literal["system", "developer", "user", "assistant"]
    content: Content

    def as_message(self) -> Json:
        return {"role": self.role, "content": self.content}


class ReasoningItem(Item):
    type: Literal["reasoning"]
    content: Content = ""

    def as_message(self) -> Json:
        return {"role": "assistant", "reasoning": self.content}


class CallItem(Item):
    type: Literal["function_call"]
    call_id: Text
    name: Text
    arguments: Text

    def as_message(self) -> Json:
        call = {"id": self.call_id, "function": {"name": self.name, "arguments": self.arguments}}
        return {"role": "assistant", "tool_calls": [call]}


class ResultItem(Item):
    type: Literal["function_call_output"]
    call_id: Text
    output: Content

    def as_message(self) -> Json:
        return {"role": "tool", "tool_call_id": self.call_id, "content": self.output}


def _typed(item: Any) -> Any:
    if isinstance(item, dict) and item.get("type") == "item_reference":
        raise ValueError(STATELESS)
    return item | {"type": item.get("type") or "message"} if isinstance(item, dict) else item


def _items(value: Any) -> Any:
    return [{"role": "user", "content": value}] if isinstance(value, str) else value


AnyItem = Annotated[
    MessageItem | ReasoningItem | CallItem | ResultItem, Field(discriminator="type"), BeforeValidator(_typed)
]


class FunctionTool(Function):
    harmless_values: ClassVar[dict[str, list[Any]]] = {"defer_loading": [False]}

    type: Literal["function"]

    @model_validator(mode="before")
    @classmethod
    def _is_function(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and fields.get("type", "function") != "function":
            raise ValueError("only tools of the type 'function' are supported")
        return fields


class NamedFunction(Named):
    type: Literal["function"]

    def as_chat_choice(self) -> Json:
        return {"type": "function", "function": {"name": self.name}}


class AllowedFunctions(Body):
    type: Literal["allowed_tools"]
    mode: Literal["auto", "required"]
    tools: list[NamedFunction] = Field(min_length=1, max_length=MAX_TOOLS)

    def as_chat_choice(self) -> Json:
        allowed = {"mode": self.mode, "tools": [tool.as_chat_choice() for tool in self.tools]}
        return {"type": "allowed_tools", "allowed_tools": allowed}


class TextSchema(JsonSchema):
    type: Literal["json_schema"]


class TextOptions(Body):
    harmless = frozenset({"verbosity"})  # a hint for OpenAI's own models, which frameworks send unasked

    format: PlainFormat | TextSchema = Field(PlainFormat(type="text"), discriminator="type")


class ReasoningOptions(Body):
    harmless = frozenset({"summary", "generate_summary"})

    effort: ReasoningEffort | None = None


class ResponsesRequest(GenerationRequest):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"input": "Why is the sky blue?", "max_output_tokens": 32}]}
    )
    harmless_values: ClassVar[dict[str, list[Any]]] = {
        "include": [[], ["reasoning.encrypted_content"]],
        "truncation": ["disabled"],
        "background": [False],
        "top_logprobs": [0],
    }

    input: Annotated[
        list[AnyItem],
        Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True),
        BeforeValidator(_items, json_schema_input_type=str | list[AnyItem]),
    ]
    instructions: Text | None = None
    max_output_tokens: int | None = Field(None, ge=1)
    tools: Annotated[
        list[FunctionTool], Field(max_length=MAX_TOOLS, fail_fast=True), json_up_to(MAX_TOOLS_BYTES)
    ] = Field(default_factory=list)
    tool_choice: ToolMode | NamedFunction | AllowedFunctions = "auto"
    parallel_tool_calls: bool = True
    text: TextOptions = TextOptions()
    reasoning: ReasoningOptions = ReasoningOptions()
    chat_template_kwargs: TemplateArgs = Field(default_factory=dict)
    previous_response_id: None = None
    conversation: None = None

    @field_validator("previous_response_id", "conversation", mode="before")
    @classmethod
    def _refuse_state(cls, _: object) -> None:
        raise ValueError(STATELESS)

    def as_chat_request(self) -> ChatRequest:
        shared = [*GenerationRequest.model_fields, "parallel_tool_calls", "chat_template_kwargs"]
        functions = [tool.model_dump(exclude={"type"}, exclude_unset=True) for tool in self.tools]
        choice, wanted = self.tool_choice, self.text.format
        is_plain = isinstance(wanted, PlainFormat)
        return ChatRequest.model_validate(
            {
                **{name: getattr(self, name) for name in shared},
                "messages": self._messages(),
                "max_tokens": self.max_output_tokens,
                "tools": [{"type": "function", "function": function} for function in functions],
                "tool_choice": choice if isinstance(choice, str) else choice.as_chat_choice(),
                "response_format": wanted if is_plain else {"type": "json_schema", "json_schema": wanted},
                "reasoning_effort": self.reasoning.effort,
            }
        )

    def _messages(self) -> list[Json]:
        """The items of one answer become one message."""
        messages: list[Json] = [{"role": "system", "content": self.instructions}] if self.instructions else []
        for message in (item.as_message() for item in self.input):
            if messages and messages[-1]["role"] == message["role"] == "assistant":
                last = messages[-1]
                for name in message.keys() - {"role"}:
                    last[name] = last[name] + message[name] if name in last else message[name]
            else:
                messages.append(message)
        return messages
