"""The one notion of a conversation, whatever log it came from."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from novelprobe.errors import InputError
from novelprobe.files.cells import decoded, is_blank
from novelprobe.files.formats import (
    CONVERSATION_COLUMNS,
    HEADER_NAMES,
    PROMPT_COLUMNS,
    Fields,
    Layout,
    layout_of,
)
from novelprobe.files.messages import Turn, joined, role_of
from novelprobe.files.payloads import read_answers, read_turns
from novelprobe.files.rows import Row, plain
from novelprobe.files.tables import missing_text, read_rows

Conversation = tuple[Turn, ...]
SYSTEM_COLUMNS = ("system", "system_prompt")
TRACE_COLUMNS = ("inputs", "request", "input.value", "attributes.input.value")  # JSON here was never typed


class Exchange(NamedTuple):
    """An assistant's turn and what came before it. With no answer, a prompt that still waits for one."""

    before: Conversation
    answer: str | None


def fields_of(row: Row, nested: Sequence[str] = ()) -> Fields:
    """A span's attributes, and any object that a dotted name in `nested` leads into, become columns."""
    fields = {plain(name): value for name, value in row.cells.items() if not is_blank(value)}
    paths = (name[:at] for name in nested for at, letter in enumerate(name) if letter == ".")
    for parent in ("attributes", *paths):
        if isinstance(inner := decoded(fields.get(parent)), dict):
            del fields[parent]
            fields |= {
                f"{parent}.{plain(str(name))}": each for name, each in inner.items() if not is_blank(each)
            }
    return fields


def conversations_in(fields: Fields, layout: Layout) -> list[Conversation]:
    """One for each alternative answer, or just the prompt if there is none."""
    try:
        prompt = _merged(turn for name in layout.prompt for turn in _column_turns(name, fields[name]))
        answers = [_merged(turns) for name in layout.answers for turns in read_answers(fields[name])]
    except RecursionError:
        raise InputError("the row is nested too deeply") from None
    return [_followed(prompt, answer) for answer in answers if answer] or [prompt]


def exchanges_in(conversations: Iterable[Conversation]) -> list[Exchange]:
    found = []
    for turns in conversations:
        found += [
            Exchange(turns[:at], joined((turn.content, turn.reasoning)))
            for at, turn in enumerate(turns)
            if turn.role == "assistant"
        ]
        if turns and turns[-1].role != "assistant":
            found.append(Exchange(turns, None))
    return list(dict.fromkeys(found))


def as_messages(turns: Conversation) -> list[dict[str, str]]:
    """In the roles that every chat template has. A tool's result is supplied text, as the user's is."""
    mapped = _merged(turn._replace(role="user") if turn.role == "tool" else turn for turn in turns)
    return [{"role": turn.role, "content": turn.content} for turn in mapped]


def read_prompts(path: Path) -> Iterator[list[dict[str, str]]]:
    """Each row's conversation, up to and including its last user turn. Stops at the first bad row."""
    found = False
    for row in read_rows(path, HEADER_NAMES):
        fields = fields_of(row)
        try:
            layout = Layout(layout_of(fields).prompt)
            if row.problem or not (layout.prompt or isinstance(row.find(PROMPT_COLUMNS), str)):
                raise InputError(row.problem or missing_text(("prompt", "messages")))
            (turns,) = conversations_in(fields, layout)
            users = [at for at, turn in enumerate(turns) if turn.role == "user"]
            if turns and not users:
                raise InputError("the conversation has no user turn")
        except InputError as error:
            raise InputError(f"{path}, {row.place}: {error}") from None
        if users:
            found = True
            yield as_messages(turns[: users[-1] + 1])
    if not found:
        raise InputError(f"{path} holds no text.")


def _column_turns(name: str, value: object) -> list[Turn]:
    if name == "history" and isinstance(pairs := decoded(value), list):  # Alpaca's: [[user, assistant], ...]
        value = [
            {"question": each[0], "answer": each[1]} if isinstance(each, list) and len(each) == 2 else each
            for each in pairs
        ]
    if name in CONVERSATION_COLUMNS and isinstance(items := decoded(value), list):
        turns = read_turns(items, "user")
        if len(turns) > 1 and not any(map(role_of, items)) and {turn.role for turn in turns} == {"user"}:
            raise InputError(f"the turns under {name!r} have no roles, so the assistant's cannot be told")
        return turns
    if name in TRACE_COLUMNS and isinstance(inner := decoded(value), dict):
        value = inner
    return read_turns(value, "system" if name in SYSTEM_COLUMNS else "user")


def _followed(prompt: Conversation, answer: Conversation) -> Conversation:
    """Some logs repeat the prompt in the answer's column, or the answer in the prompt's."""
    if answer[: len(prompt)] == prompt:
        return answer
    return prompt if prompt[-len(answer) :] == answer else _merged(prompt + answer)


def _merged(turns: Iterable[Turn]) -> Conversation:
    """Without empty turns, and with one turn for each run of a role."""
    merged: list[Turn] = []
    for turn in turns:
        if merged and (last := merged[-1]).role == turn.role:
            merged[-1] = Turn(
                turn.role, joined((last.content, turn.content)), joined((last.reasoning, turn.reasoning))
            )
        elif turn.content or turn.reasoning:
            merged.append(turn)
    return tuple(merged)
