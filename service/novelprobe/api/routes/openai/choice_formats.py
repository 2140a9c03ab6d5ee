"""The little that differs between chat and text completions."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter

from novelprobe.api.routes.openai.reply import Json, new_call_id
from novelprobe.model.channels import Channel
from novelprobe.model.tokenizer import ChatTokenizer
from novelprobe.serving.answer import Released, WrittenToken


@dataclass(frozen=True)
class ChoiceFormat:
    id_prefix: str
    whole_object: str
    chunk_object: str
    whole: Callable[[list[Released]], Json]
    opening: Json
    delta: Callable[[list[Released]], Json]  # for the newest of them
    closing: Callable[[Json], Json]
    logprobs: Callable[[list[WrittenToken], ChatTokenizer], Json]


def _text(released: list[Released], channel: Channel = "content") -> str:
    return "".join(part.text for part in released if part.channel == channel)


def _calls(released: list[Released]) -> list[Json]:
    calls = (call for part in released for call in part.calls)
    return [{"id": new_call_id(), "type": "function", "function": call._asdict()} for call in calls]


def _message(released: list[Released]) -> Json:
    extras = {"reasoning": _text(released, "reasoning"), "tool_calls": _calls(released)}
    content = _text(released) or (None if extras["tool_calls"] else "")
    return {
        "message": {"role": "assistant", "content": content, **dict(filter(itemgetter(1), extras.items()))}
    }


def _delta(released: list[Released]) -> Json:
    if not (newest := released[-1]).calls:
        return {"delta": {newest.channel: newest.text}}
    first = sum(len(part.calls) for part in released[:-1])
    return {
        "delta": {"tool_calls": [{"index": at, **call} for at, call in enumerate(_calls([newest]), first)]}
    }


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
            if (likelihood := each.token.likelihood) and each.token.finish != "stop"
        ]
    }


def _completion_logprobs(tokens: list[WrittenToken], tokenizer: ChatTokenizer) -> Json:
    """The end marker has an entry, as in vLLM: after an echo, clients drop one for each generated token."""
    likelihoods = [each.token.likelihood for each in tokens]
    return {
        "tokens": [each.text for each in tokens],
        "token_logprobs": [each and each.logprob for each in likelihoods],
        # Of two tokens that read the same, the likelier stays.
        "top_logprobs": [
            each and {tokenizer.decode([token]): logprob for token, logprob in reversed(each.alternatives)}
            for each in likelihoods
        ],
        "text_offset": [each.start for each in tokens],
    }


CHAT = ChoiceFormat(
    id_prefix="chatcmpl",
    whole_object="chat.completion",
    chunk_object="chat.completion.chunk",
    whole=_message,
    opening={"delta": {"role": "assistant", "content": ""}},
    delta=_delta,
    closing=lambda audit: {"delta": {"audit": audit}},  # SDKs gather a delta's fields into the message
    logprobs=_chat_logprobs,
)

COMPLETION = ChoiceFormat(
    id_prefix="cmpl",
    whole_object="text_completion",
    chunk_object="text_completion",
    whole=lambda released: {"text": _text(released)},
    opening={"text": ""},
    delta=lambda released: {"text": released[-1].text},
    closing=lambda _: {"text": ""},
    logprobs=_completion_logprobs,
)
