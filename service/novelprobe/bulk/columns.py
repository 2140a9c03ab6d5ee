"""Chooses a row's prompt and answer, and refuses to guess where written text could go unjudged."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from novelprobe.errors import InputError
from novelprobe.files.cells import prose_in
from novelprobe.files.conversations import SYSTEM_COLUMNS, Exchange
from novelprobe.files.formats import HEADER_NAMES, Fields, Layout, layout_of
from novelprobe.files.payloads import ANSWER_KEYS, structure_of
from novelprobe.files.rows import plain

SUPPLIED_COLUMNS = (*SYSTEM_COLUMNS, "history", "context")
NEVER_ANSWERS = (
    "tools",
    "functions",
    "response_format",
    "error",
    "audit_error",
    "spans",
    "audit_spans",
    "turn_audits",
    "audit_turn_audits",
)
ANSWER_LIKE = re.compile("|".join(ANSWER_KEYS))
# An assistant's turn that has text, in the common chat templates.
TEMPLATED_ANSWER = re.compile(
    r"(<\|im_start\|>assistant|assistant<\|end_header_id\|>|<start_of_turn>model|<\|assistant\|>"
    r"|\[/INST\]|### (Response|Assistant):|\n\nAssistant:)\s*[^\s<]"
)


@dataclass(frozen=True)
class Columns:
    """What the user named, in lower case."""

    prompt: tuple[str, ...] = ()
    answers: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if twice := [name for name in self.named if self.named.count(name) > 1]:
            raise InputError(
                f"The column {twice[0]!r} is named twice. It can be a prompt or an answer, not both."
            )

    @classmethod
    def of(cls, *lists: Sequence[str]) -> Columns:
        """From the names of each kind, as the user spelled them."""
        return cls(*(tuple(map(plain, [names] if isinstance(names, str) else names)) for names in lists))

    @property
    def named(self) -> tuple[str, ...]:
        return (*self.prompt, *self.answers, *self.ignored)

    @property
    def header_names(self) -> Sequence[str]:
        """A plain text file's lines go under the first."""
        named = (*self.prompt, *self.answers)
        return (*named, *(name.partition(".")[0] for name in named if "." in name)) or HEADER_NAMES

    def layout(self, fields: Fields) -> Layout:
        found = layout_of({name: value for name, value in fields.items() if name not in self.named})
        supplied = (name for name in SUPPLIED_COLUMNS if name not in self.named and found.prompt)
        prompt, answers = self.prompt or (*supplied, *found.prompt), self.answers or found.answers
        return Layout(*(tuple(name for name in names if name in fields) for names in (prompt, answers)))

    def unread(self, fields: Fields, layout: Layout, exchanges: list[Exchange]) -> list[str]:
        """The other columns that hold long text, unless it only repeats what was read."""
        used = (*layout.prompt, *layout.answers, *self.ignored, *NEVER_ANSWERS)
        return [
            name
            for name, value in fields.items()
            if name not in used and not all(_repeats(text, exchanges) for text in prose_in(value))
        ]

    def doubt(
        self, fields: Fields, layout: Layout, exchanges: list[Exchange], unread: list[str]
    ) -> str | None:
        """Why it is unclear what to judge in this row, and how to settle it."""
        if self.answers:
            return None
        is_predicted = all(each.answer is None for each in exchanges[-1:])
        rivals = list({str(fields[name]): name for name in layout.answers if name != "rejected"}.values())
        # A plain column's name is weak evidence: `answer` may be the expected one, and `response` a status.
        is_guess = any(
            name != "completion" and isinstance(structure_of(fields[name]), str) for name in rivals
        )
        suspects = [name for name in unread if is_predicted or is_guess or ANSWER_LIKE.search(name)]
        if suspects or len(rivals) > 1:
            return (
                f"{listed([*rivals, *suspects], 'or')} could be the answer. Name each column to judge with "
                "--completion-column, or leave a column out with --ignore-column"
            )
        if (
            is_predicted
            and exchanges
            and not self.prompt
            and TEMPLATED_ANSWER.search(exchanges[-1].before[-1].content)
        ):
            return (
                f"{listed(layout.prompt[-1:])} holds a whole chat, with its answer. Judge all of it with "
                "--completion-column, or take it as a prompt with --column"
            )
        return None


def listed(names: Iterable[str], word: str = "and") -> str:
    *others, last = map(repr, names)
    return f"{', '.join(others)} {word} {last}" if others else last


def _repeats(text: str, exchanges: list[Exchange]) -> bool:
    """Whether the text is part of the conversation, or is the conversation in a template."""
    read = [each.answer or "" for each in exchanges] + [
        turn.content for each in exchanges for turn in each.before
    ]
    if any(text.strip() in each for each in read):
        return True
    last = exchanges[-1] if exchanges else Exchange((), None)
    return bool(last.answer and last.before and last.answer in text and last.before[-1].content[:20] in text)
