"""OpenAI's request bodies. A parameter that would change the answer is never ignored."""

from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, ConfigDict, Field

from novelprobe.api.bodies import AuditOptions, Body, Text, as_list
from novelprobe.api.origins import User, UserBody, for_user
from novelprobe.engines.protocol import Sampling
from novelprobe.errors import InputError
from novelprobe.verdicts.policy import Caller

MAX_CHOICES = 16
SAMPLING_FIELDS = {
    *("temperature", "top_p", "top_k", "min_p"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty"),
}

Stop = Annotated[Text, Field(max_length=256)]
Stops = Annotated[
    list[Stop], Field(max_length=16), BeforeValidator(as_list, json_schema_input_type=Stop | list[Stop])
]
TokenId = Annotated[str, Field(pattern=r"^[0-9]{1,9}$")]
TokenIds = Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1, fail_fast=True)]


def _prompts(value: Any) -> Any:
    return [value] if isinstance(value, list) and value and isinstance(value[0], int) else as_list(value)


Prompts = Annotated[
    list[Text | TokenIds],
    Field(min_length=1, max_length=MAX_CHOICES),
    BeforeValidator(_prompts, json_schema_input_type=str | list[str] | TokenIds | list[TokenIds]),
]


class StreamOptions(Body):
    harmless = frozenset({"include_obfuscation", "continuous_usage_stats"})

    include_usage: bool = False
    include_spans: bool = False


class GenerationRequest(UserBody):
    harmless = frozenset(
        {
            *("metadata", "store", "service_tier", "prediction"),
            *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "verbosity"),
        }
    )

    model: str | None = Field(
        None, description="Any name: the hosted model answers, and the response names it"
    )
    safety_identifier: User | None = Field(None, description="Another name for `user`")
    temperature: float = Field(1, ge=0, le=2)
    top_p: float = Field(1, ge=0, le=1)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    stop: Stops = Field(default_factory=list)
    presence_penalty: float = Field(0, ge=-2, le=2)
    frequency_penalty: float = Field(0, ge=-2, le=2)
    logit_bias: dict[TokenId, Annotated[float, Field(ge=-100, le=100)]] = Field(
        default_factory=dict, max_length=1024
    )
    top_k: int = Field(0, ge=-1, lt=2**31)
    min_p: float = Field(0, ge=0, le=1)
    repetition_penalty: float = Field(1, ge=0.01, le=100)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    audit: AuditOptions = AuditOptions()

    def applied_to(self, caller: Caller) -> Caller:
        return for_user(self.audit.applied_to(caller), self.user or self.safety_identifier)

    def sampling(self, max_tokens: int, choice: int, vocab_size: int) -> Sampling:
        bias = {int(token): shift for token, shift in self.logit_bias.items()}
        if max(bias, default=0) >= vocab_size:
            raise InputError(
                f"logit_bias: token {max(bias)} is outside the vocabulary of {vocab_size}.", "logit_bias"
            )
        seed = None if self.seed is None else (self.seed + choice * 0x9E3779B9) % 2**63
        return Sampling(max_tokens, seed=seed, logit_bias=bias, **self.model_dump(include=SAMPLING_FIELDS))


class ChoicesRequest(GenerationRequest):
    harmless_values: ClassVar[dict[str, list[Any]]] = {
        "functions": [[]],
        "function_call": ["none", "auto"],
        "modalities": [["text"]],
        "best_of": [1],
        "echo": [False],
        "suffix": [""],
    }

    n: int = Field(1, ge=1, le=MAX_CHOICES)


class CompletionRequest(ChoicesRequest):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"prompt": "Four score and seven years ago", "max_tokens": 32}]}
    )

    prompt: Prompts
    max_tokens: int = Field(16, ge=0)
    echo: bool = False
    logprobs: int | None = Field(None, ge=0, le=20)
