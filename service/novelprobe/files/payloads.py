"""Reads a cell as turns, whether it holds text, messages, or an API's request or response."""

import re
from collections import defaultdict
from typing import Any

from novelprobe.errors import InputError
from novelprobe.files.cells import decoded, prose_in, texts_in, unescaped
from novelprobe.files.messages import Turn, read_message, refuse_unknown_role, role_of

SYSTEM_KEYS = ("system", "system_prompt", "instructions", "systemInstruction", "system_instruction")
MESSAGES_KEYS = ("messages", "conversations", "conversation", "contents")
ANSWER_KEYS = ("completion", "response", "output", "answer", "reply", "generation")
CHOICES_KEYS = ("choices", "candidates", "generations")
ECHOED_KEYS = ("instructions", "tools", "text", "prompt")  # of the request, in a Responses API object
NO_ANSWER = ("null", "NULL", "nan", "NaN", "[]", "{}")  # how exports to CSV spell a missing value
API_KEY = re.compile(
    r"""["'](role|from|messages|choices|candidates|generations|lc|model|status_code|error|type)["']\s*:"""
)
MESSAGES = re.compile(r"""\s*(\{.*?)?\[\s*\{.*?["'](role|from)["']\s*:""", re.DOTALL)


def structure_of(value: Any) -> Any:
    """Decodes a string only if it holds messages or an API's object: other JSON is someone's own text."""
    if not isinstance(value, str):
        return value
    if value.startswith("data: {"):  # a logged stream
        events = [decoded(line.removeprefix("data:")) for line in value.split("\n")]
        return [event for event in events if isinstance(event, dict)] or value
    return decoded(value) if value.lstrip().startswith(("[", "{")) and API_KEY.search(value) else value


def read_turns(value: Any, role: str) -> list[Turn]:
    """Text that does not say whose it is belongs to `role`."""
    value = structure_of(value)
    if isinstance(value, list):
        if len(value) == 2 and value[0] in ("system", "user", "human", "assistant", "ai"):
            value = [{"role": value[0], "content": value[1]}]
        return [turn for each in value for turn in read_turns(each, role)]
    if not isinstance(value, dict):
        if role != "assistant" and isinstance(value, str) and MESSAGES.match(value[:2000]):
            raise InputError("a cell begins as a list of messages, but it is not valid JSON")
        return [Turn(role, unescaped(text) if role == "assistant" else text) for text in texts_in(value)]
    if speaker := role_of(value):
        return [read_message(value, speaker)]
    if role != "assistant":
        refuse_unknown_role(value)
    if key := _request_key(value, role):
        turns = [
            Turn("system", read_message({"content": value.get(name)}, "system").content)
            for name in SYSTEM_KEYS
        ]
        turns += read_turns(value[key], role)
        return turns + read_turns([value.get(name) for name in (*ANSWER_KEYS, *CHOICES_KEYS)], "assistant")
    return [
        turn
        for name, each in value.items()
        for turn in read_turns(
            each, "assistant" if str(name).casefold().endswith((*ANSWER_KEYS, "assistant")) else role
        )
    ]


def read_answers(value: Any) -> list[list[Turn]]:
    """One list of turns for each alternative answer in a cell."""
    if value in NO_ANSWER:
        return []
    value = structure_of(value)
    if not isinstance(value, dict | list):
        return [read_turns(value, "assistant")]
    if isinstance(value, list) and value and all(map(_is_chunk, value)):
        value = {"choices": _streamed_choices(value)}
    if isinstance(value, dict):
        _refuse_failure(value)
        if "status_code" in value and value.get("body"):
            return read_answers(value["body"])
        if value.get("object") == "response":
            value = {name: each for name, each in value.items() if name not in ECHOED_KEYS}
    answers = _alternatives(value)
    # Whatever the object's shape, long text in it is never passed over.
    read = " ".join(
        " ".join(turn.content.split() + turn.reasoning.split()) for turns in answers for turn in turns
    )
    missed = [Turn("assistant", text) for text in prose_in(value) if " ".join(text.split()) not in read]
    return [*answers, missed]


def _alternatives(value: Any) -> list[list[Turn]]:
    if isinstance(value, dict) and not role_of(value):
        for key in CHOICES_KEYS:
            if isinstance(choices := value.get(key), list):
                flat = (
                    each for choice in choices for each in (choice if isinstance(choice, list) else [choice])
                )
                return list(map(_read_choice, flat))
        if value.get("object") == "response":
            return [
                [read_message(item, role_of(item) or "assistant") for item in _objects(value.get("output"))]
            ]
        if role_of(value.get("message")):
            return [_read_choice(value)]
    return [read_turns(value, "assistant")]


def _request_key(value: dict[str, Any], role: str) -> str | None:
    keys = (
        (*MESSAGES_KEYS, "input", "prompt") if value.get("model") and role != "assistant" else MESSAGES_KEYS
    )
    return next((key for key in keys if value.get(key)), None)


def _read_choice(choice: Any) -> list[Turn]:
    if not isinstance(choice, dict):
        return read_turns(choice, "assistant")
    inner: dict[str, Any] = next(
        (choice[key] for key in ("message", "delta", "content") if isinstance(choice.get(key), dict)), {}
    )
    return [read_message(choice | {"message": None, "delta": None} | inner, "assistant")]


def _is_chunk(value: Any) -> bool:
    choices = value.get("choices") if isinstance(value, dict) else None
    return choices == [] or any("delta" in each or "text" in each for each in _objects(choices))


def _streamed_choices(chunks: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Joins a stream's pieces, which split words, into whole messages."""
    messages: dict[str, dict[str, str]] = defaultdict(lambda: defaultdict(str))
    for choice in (each for chunk in chunks for each in _objects(chunk["choices"])):
        message = messages[str(choice.get("index"))]
        for delta in _objects([choice.get("delta") or choice]):
            for part in (
                delta,
                *_objects([call.get("function") for call in _objects(delta.get("tool_calls"))]),
            ):
                for key in ("content", "text", "reasoning_content", "reasoning", "arguments"):
                    message[key] += str(part.get(key) or "")
    return [dict(message) for message in messages.values()]


def _objects(value: Any) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _refuse_failure(response: dict[str, Any]) -> None:
    """A failed call has no answer, and its error message must not pass for one."""
    status = str(response.get("status_code"))
    if status.startswith(("4", "5")):
        raise InputError(f"the logged request failed with status {status}")
    has_failed = response.get("error") or response.get("type") in ("errored", "expired", "canceled")
    if has_failed and not prose_in(response | {"error": None}):
        raise InputError("the logged request failed")
