"""OpenAI's chat and text completions, with the audit."""

from typing import Literal

from pydantic import BaseModel

from novelprobe.api.conversations import ToolCall
from novelprobe.api.routes.openai.moderation_results import ChatModeration
from novelprobe.serving.answer import FinishReason
from novelprobe.verdicts.audit import Audit


class Usage(BaseModel):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class Alternative(BaseModel):
    token: str
    logprob: float
    bytes: list[int] | None


class TokenLogprob(Alternative):
    top_logprobs: list[Alternative]


class ChatLogprobs(BaseModel):
    content: list[TokenLogprob]


class CompletionLogprobs(BaseModel):
    tokens: list[str]
    token_logprobs: list[float | None]
    top_logprobs: list[dict[str, float] | None]
    text_offset: list[int]


class AssistantMessage(BaseModel):
    role: Literal["assistant"]
    content: str | None
    reasoning: str | None = None
    tool_calls: list[ToolCall] | None = None


class Choice(BaseModel):
    index: int
    finish_reason: FinishReason
    audit: Audit


class ChatChoice(Choice):
    message: AssistantMessage
    logprobs: ChatLogprobs | None


class CompletionChoice(Choice):
    text: str
    logprobs: CompletionLogprobs | None


class GenerationResponse(BaseModel):
    id: str
    created: int
    model: str
    usage: Usage
    audit: Audit


class ChatResponse(GenerationResponse):
    object: Literal["chat.completion"]
    choices: list[ChatChoice]
    moderation: ChatModeration | None = None


class CompletionResponse(GenerationResponse):
    object: Literal["text_completion"]
    choices: list[CompletionChoice]
