"""The little that differs between chat and text completions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from novelprobe.model.tokenizer import ChatTokenizer
from novelprobe.serving.generation import WrittenToken

Json: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class ChoiceFormat:
    id_prefix: str
    whole_object: str
    chunk_object: str
    whole: Callable[[str], Json]
    opening: Json
    delta: Callable[[str], Json]
    closing: Callable[[Json], Json]
    logprobs: Callable[[list[WrittenToken], ChatTokenizer], Json]


def _chat_logprobs(tokens: list[WrittenToken], tokenizer: ChatTokenizer) -> Json:
    def entry(text: str, logprob: float) -> Json:
        return {"token": text, "logprob": logprob, "bytes": list(text.encode())}

    return {
        "content": [
            entry(each.text, likelihood.logprob)
            | {
                "top_logprobs": [
                    entry(tokenizer.decode([token]), logprob) for token, logprob in likelihood.alternatives
                ]
            }
            for each in tokens
            if (likelihood := each.token.likelihood)
        ]
    }


def _completion_logprobs(tokens: list[WrittenToken], tokenizer: ChatTokenizer) -> Json:
    entries = _chat_logprobs(tokens, tokenizer)["content"]
    return {
        "tokens": [entry["token"] for entry in entries],
        "token_logprobs": [entry["logprob"] for entry in entries],
        "top_logprobs": [
            {top["token"]: top["logprob"] for top in entry["top_logprobs"]} for entry in entries
        ],
        "text_offset": [each.start for each in tokens],
    }


CHAT = ChoiceFormat(
    id_prefix="chatcmpl",
    whole_object="chat.completion",
    chunk_object="chat.completion.chunk",
    whole=lambda text: {"message": {"role": "assistant", "content": text}},
    opening={"delta": {"role": "assistant", "content": ""}},
    delta=lambda text: {"delta": {"content": text}},
    closing=lambda audit: {"delta": {"audit": audit}},  # SDKs gather a delta's fields into the message
    logprobs=_chat_logprobs,
)

COMPLETION = ChoiceFormat(
    id_prefix="cmpl",
    whole_object="text_completion",
    chunk_object="text_completion",
    whole=lambda text: {"text": text},
    opening={"text": ""},
    delta=lambda text: {"text": text},
    closing=lambda _: {"text": ""},
    logprobs=_completion_logprobs,
)
