"""OpenAI's chat request, and the prompt that it asks for."""

from dataclasses import replace
from datetime import date
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from novelprobe.api.bodies import Body, json_up_to
from novelprobe.api.conversations import MAX_TOOLS, ChatOptions, Conversation, FunctionName
from novelprobe.api.routes.openai.moderation_results import ModerationOptions
from novelprobe.api.routes.openai.requests import ChoicesRequest
from novelprobe.errors import InputError
from novelprobe.model.tokenizer import AnswerForm, Chat, ChatTokenizer
from novelprobe.verdicts.policy import Caller

MAX_SCHEMA_BYTES = 64 << 10

type ToolMode = Literal["none", "auto", "required"]


class Named(Body):
    name: FunctionName


class NamedTool(Body):
    type: Literal["function"]
    function: Named


class AllowedTools(Body):
    mode: Literal["auto", "required"]
    tools: list[NamedTool] = Field(min_length=1, max_length=MAX_TOOLS)


class AllowedToolsChoice(Body):
    type: Literal["allowed_tools"]
    allowed_tools: AllowedTools


class JsonSchema(Body):
    harmless = frozenset({"name", "description"})

    schema_: Annotated[dict[str, Any], json_up_to(MAX_SCHEMA_BYTES)] = Field(alias="schema")
    strict: bool = False


class SchemaFormat(Body):
    type: Literal["json_schema"]
    json_schema: JsonSchema


class PlainFormat(Body):
    type: Literal["text", "json_object"]


class ChatRequest(ChoicesRequest, ChatOptions):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"messages": [{"role": "user", "content": "Why is the sky blue?"}], "max_tokens": 32}
            ]
        }
    )

    messages: Conversation
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)
    moderation: ModerationOptions | None = None
    tool_choice: ToolMode | NamedTool | AllowedToolsChoice = "auto"
    parallel_tool_calls: bool = True
    response_format: PlainFormat | SchemaFormat = Field(PlainFormat(type="text"), discriminator="type")
    continue_final_message: bool = False
    add_generation_prompt: bool | None = Field(None, description="True, unless a message is continued")

    def applied_to(self, caller: Caller) -> Caller:
        return super().applied_to(self.moderation.applied_to(caller) if self.moderation else caller)

    def prompt(self, tokenizer: ChatTokenizer) -> Chat:
        """A user will read this answer, so the template gets the real date."""
        chat, (mode, names) = self.chat(self.messages), self._choice()
        tools = [tool for tool in chat.tools if tool["function"]["name"] in names]
        if tools and mode == "auto" and not tokenizer.can_call:
            raise InputError(
                "This model's chat template has no tools, or has calls in a format that is not known, so the "
                "model cannot choose to call one. Set tool_choice to 'required' or name a function.",
                "tool_choice",
            )
        is_parallel = self.parallel_tool_calls and not isinstance(self.tool_choice, NamedTool)
        form = AnswerForm(*self._schema(), must_call=mode == "required", parallel_calls=is_parallel)
        return replace(chat, today=date.today(), tools=tools, form=form, ending=self._ending())

    def _choice(self) -> tuple[ToolMode, set[str]]:
        """Whether a tool must be called, and the names of those that may be."""
        choice, known = self.tool_choice, {tool.function.name for tool in self.tools}
        if isinstance(choice, str):
            if choice == "required" and not known:
                raise InputError("tool_choice: 'required' needs tools.", "tool_choice")
            return choice, set() if choice == "none" else known
        only = (
            AllowedTools(mode="required", tools=[choice])
            if isinstance(choice, NamedTool)
            else choice.allowed_tools
        )
        names = {tool.function.name for tool in only.tools}
        if unknown := names - known:
            raise InputError(f"tool_choice: {min(unknown)} is not among the tools.", "tool_choice")
        return only.mode, names

    def _schema(self) -> tuple[dict[str, Any] | None, bool]:
        if isinstance(wanted := self.response_format, SchemaFormat):
            return wanted.json_schema.schema_, wanted.json_schema.strict
        return {"type": "object"} if wanted.type == "json_object" else None, False

    def _ending(self) -> Literal["answer", "open", "closed"]:
        if not self.continue_final_message:
            return "closed" if self.add_generation_prompt is False else "answer"
        if self.add_generation_prompt:
            raise InputError(
                "continue_final_message and add_generation_prompt cannot both be true.",
                "add_generation_prompt",
            )
        return "open"
