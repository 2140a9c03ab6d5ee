"""OpenAI's request bodies. A parameter that would change the answer is never ignored."""

from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, ConfigDict, Field

from novelprobe.api.bodies import AuditOptions, Body, Conversation, Text, as_list
from novelprobe.api.routes.openai.moderation_results import ModerationOptions
from novelprobe.engines.protocol import Sampling
from novelprobe.errors import InputError

MAX_CHOICES = 16

Stop = Annotated[Text, Field(max_length=256)]
Stops = Annotated[
    list[Stop], Field(max_length=16), BeforeValidator(as_list, json_schema_input_type=Stop | list[Stop])
]
TokenId = Annotated[str, Field(pattern=r"^[0-9]{1,9}$")]
Prompts = Annotated[
    list[Text],
    Field(min_length=1, max_length=MAX_CHOICES),
    BeforeValidator(as_list, json_schema_input_type=str | list[str]),
]


class StreamOptions(Body):
    harmless = frozenset({"include_obfuscation", "continuous_usage_stats"})

    include_usage: bool = False
    include_spans: bool = False


class GenerationRequest(Body):
    harmless = frozenset(
        {
            *("user", "safety_identifier", "metadata", "store", "service_tier", "prediction"),
            *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "parallel_tool_calls"),
        }
    )
    harmless_values: ClassVar[dict[str, list[Any]]] = {
        "tools": [[]],
        "functions": [[]],
        "tool_choice": ["none", "auto"],
        "function_call": ["none", "auto"],
        "response_format": [{"type": "text"}],
        "modalities": [["text"]],
        "best_of": [1],
        "echo": [False],
        "suffix": [""],
    }

    model: str | None = Field(
        None, description="Any name: the hosted model answers, and the response names it"
    )
    max_tokens: int | None = Field(None, ge=1)
    temperature: float = Field(1, ge=0, le=2)
    top_p: float = Field(1, ge=0, le=1)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    stop: Stops = Field(default_factory=list)
    presence_penalty: float = Field(0, ge=-2, le=2)
    frequency_penalty: float = Field(0, ge=-2, le=2)
    logit_bias: dict[TokenId, Annotated[float, Field(ge=-100, le=100)]] = Field(
        default_factory=dict, max_length=1024
    )
    n: int = Field(1, ge=1, le=MAX_CHOICES)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    audit: AuditOptions = AuditOptions()

    def sampling(self, max_tokens: int, choice: int, vocab_size: int) -> Sampling:
        bias = {int(token): shift for token, shift in self.logit_bias.items()}
        if max(bias, default=0) >= vocab_size:
            raise InputError(
                f"logit_bias: token {max(bias)} is outside the vocabulary of {vocab_size}.", "logit_bias"
            )
        seed = None if self.seed is None else (self.seed + choice * 0x9E3779B9) % 2**63
        penalties = self.presence_penalty, self.frequency_penalty
        return Sampling(max_tokens, self.temperature, self.top_p, seed, *penalties, bias)


class ChatRequest(GenerationRequest):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"messages": [{"role": "user", "content": "Why is the sky blue?"}], "max_tokens": 32}
            ]
        }
    )

    messages: Conversation
    max_completion_tokens: int | None = Field(None, ge=1)
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)
    moderation: ModerationOptions | None = None


class CompletionRequest(GenerationRequest):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"prompt": "Four score and seven years ago", "max_tokens": 32}]}
    )

    prompt: Prompts
    logprobs: int | None = Field(None, ge=0, le=20)
