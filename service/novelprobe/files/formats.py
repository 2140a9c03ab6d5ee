"""Log formats. Each is a function that says which of a row's columns hold the prompt and the answer."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any

from novelprobe.files.messages import role_of
from novelprobe.files.payloads import ANSWER_KEYS, MESSAGES_KEYS, structure_of
from novelprobe.files.tables import TEXT_COLUMNS

# A row's cells that are not blank, by their names in lower case.
Fields = dict[str, Any]

PROMPT_COLUMNS = (*TEXT_COLUMNS, "inputs", "request", "query")
CONVERSATION_COLUMNS = (*MESSAGES_KEYS, "chat", "dialog", "dialogue")
ANSWER_COLUMNS = frozenset(
    "_".join(filter(None, words))
    for words in product(
        ("", "model", "llm", "ai", "bot", "assistant", "generated", "final", "actual"),
        (*ANSWER_KEYS, *(f"{each}s" for each in ANSWER_KEYS)),
        ("", "text", "body"),
    )
) | {"assistant", "generated_text", "choices"}
SPAN_PROMPTS = ("gen_ai.input.messages", "gen_ai.prompt", "input.value")
SPAN_ANSWERS = ("gen_ai.output.messages", "gen_ai.completion", "output.value")
# A line of a table that has one of these names is its header.
HEADER_NAMES = (*PROMPT_COLUMNS, *MESSAGES_KEYS, *ANSWER_KEYS, "outputs", "custom_id", "chosen", "attributes")


@dataclass(frozen=True)
class Layout:
    prompt: tuple[str, ...] = ()  # in order, these make the conversation
    answers: tuple[str, ...] = ()  # each of these is an answer to it


def batch(fields: Fields) -> Layout | None:
    """OpenAI's and Anthropic's batch files: requests, results, or the two joined."""
    prompt, answers = _first(fields, ("body", "params")), _first(fields, ("response", "result"))
    return (
        Layout(prompt, answers)
        if "custom_id" in fields and (prompt or _holds_json(fields, answers))
        else None
    )


def span(fields: Fields) -> Layout | None:
    """OpenTelemetry's and OpenInference's attributes."""
    prompt, answers = (
        _first(fields, (prefix + name for name in names for prefix in ("", "attributes.")))
        for names in (SPAN_PROMPTS, SPAN_ANSWERS)
    )
    return Layout(prompt, answers) if prompt or answers else None


def conversation(fields: Fields) -> Layout | None:
    """Fine-tuning rows and ShareGPT. A `prompt` beside the messages only repeats one of them."""
    for name in CONVERSATION_COLUMNS:
        # Under these names there may also be a count or an id.
        value = fields.get(name, "")
        if isinstance(value, list | dict) or (str(value).lstrip().startswith(("[", "{")) and value != "[]"):
            return Layout((name,))
    return None


def alpaca(fields: Fields) -> Layout | None:
    if "instruction" in fields and "prompt" not in fields and ("input" in fields or "output" in fields):
        return Layout(tuple(name for name in ("instruction", "input") if name in fields))
    return None


def message(fields: Fields) -> Layout | None:
    """One message a row."""
    text = _first(fields, ("content", "text", "message", "value"))
    if text and "prompt" not in fields and role_of(fields) == "assistant":
        return Layout(answers=text)
    return Layout(text) if text and "role" in fields and "prompt" not in fields and role_of(fields) else None


def columns(fields: Fields) -> Layout:
    """Plain tables, and traces whose input and output are objects."""
    return Layout(_first(fields, (*PROMPT_COLUMNS, "messages")))


# The first that recognizes a row decides. One that names no answer leaves that to the columns' names.
FORMATS: tuple[Callable[[Fields], Layout | None], ...] = (batch, span, conversation, alpaca, message, columns)


def layout_of(fields: Fields) -> Layout:
    layout = next(filter(None, (recognize(fields) for recognize in FORMATS)))
    if layout.answers:
        return layout
    answers = (
        name for name in fields if name.replace(" ", "_") in ANSWER_COLUMNS or name in ("chosen", "rejected")
    )
    return Layout(layout.prompt, tuple(name for name in answers if not isinstance(fields[name], bool)))


def _first(fields: Fields, names: Iterable[str]) -> tuple[str, ...]:
    return next(((name,) for name in names if name in fields), ())


def _holds_json(fields: Fields, names: tuple[str, ...]) -> bool:
    return any(isinstance(structure_of(fields[name]), dict) for name in names)
