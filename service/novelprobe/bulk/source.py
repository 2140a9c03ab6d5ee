"""An input file's rows, as bodies for /v1/audit."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from novelprobe.bulk.columns import Columns, listed
from novelprobe.errors import InputError
from novelprobe.files.conversations import Exchange, as_messages, conversations_in, exchanges_in, fields_of
from novelprobe.files.formats import Fields, Layout
from novelprobe.files.rows import Row, plain
from novelprobe.files.tables import container_of, looks_like_a_table, read_rows


class Source:
    """Reads the file through once at the start, so that a wrong or doubtful column fails before any work."""

    def __init__(self, path: Path, chosen: Columns, container: str | None = None) -> None:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a regular file. Send a pipe's output to standard input.")
        self.path, self._chosen, self._container = path, chosen, container or container_of(path)
        if not container and self._container == ".txt" and looks_like_a_table(path, chosen.header_names):
            raise InputError(
                f"{path.name} looks like a table or JSON. Say which with --format, "
                "or give --format txt for one prompt a line."
            )
        self.length = self._judged = self._predicted = 0
        self.columns: dict[str, None] = {}
        self._prompts: dict[str, None] = {}
        self._answers: dict[str, None] = {}
        self.unread: dict[str, None] = {}
        self._has_turns = False
        self._survey()

    @property
    def identity(self) -> list[object]:
        state = self.path.stat()
        return [str(self.path.resolve()), state.st_size, state.st_mtime_ns, self._container, self._chosen]

    def rows(self) -> Iterator[Row]:
        return read_rows(self.path, self._chosen.header_names, self._container)

    def bodies(self, row: Row) -> list[dict[str, Any]] | str:
        """A body for each answer and for a prompt that has none, or why the row has no body."""
        try:
            fields = fields_of(row, self._chosen.named)
            exchanges = _exchanges(row, fields, self._chosen.layout(fields))
        except InputError as error:
            return str(error)
        return list(map(_body, exchanges))

    def description(self) -> str:
        answers = [*(["the assistant's turns"] * self._has_turns), *map(repr, self._answers)]
        text = (
            f"Prompt: {', '.join(map(repr, self._prompts)) or 'none'}. "
            f"Answer: {', '.join(answers) or 'none'}. "
            f"Rows to judge: {self._judged}. Rows to predict from the prompt: {self._predicted}."
        )
        if self.unread:
            text += f"\nNot read: {listed(self.unread)}."
        if not self._judged and self._container != ".txt":
            text += "\nIf a column holds written text to judge, name it with --completion-column."
        return text

    def _survey(self) -> None:
        first_problem = None
        missing = set(self._chosen.named)
        for row in self.rows():
            self.length += 1
            self.columns |= dict.fromkeys(row.cells)
            fields = fields_of(row, self._chosen.named)
            missing -= fields.keys()
            layout = self._chosen.layout(fields)
            try:
                exchanges = _exchanges(row, fields, layout)
            except InputError as error:
                if row.problem or layout != Layout():
                    first_problem = first_problem or f"{row.place}: {error}"
                continue
            unread = self._chosen.unread(fields, layout, exchanges)
            if doubt := self._chosen.doubt(fields, layout, exchanges, unread):
                raise InputError(f"{self.path.name}, {row.place}: {doubt}.")
            self._note(layout, exchanges, unread)
        if not self.length:
            raise InputError(f"{self.path.name} holds no rows.")
        missing -= set(map(plain, self.columns))
        if missing or not (self._judged or self._predicted):
            if first_problem and not (self._judged or self._predicted):
                raise InputError(f"{self.path.name}, {first_problem}.")
            lack = f"column named {listed(sorted(missing), 'or')}" if missing else "prompt or answer"
            raise InputError(
                f"{self.path.name} has no {lack}. Its columns are {list(self.columns)[:30]}. "
                "Name them with --column and --completion-column."
            )

    def _note(self, layout: Layout, exchanges: list[Exchange], unread: list[str]) -> None:
        answers = sum(each.answer is not None for each in exchanges)
        self._judged += answers > 0
        self._predicted += answers < len(exchanges)
        self._has_turns |= answers > 0 and (
            not layout.answers or any(turn.role == "assistant" for turn in exchanges[-1].before)
        )
        self._prompts |= dict.fromkeys(layout.prompt)
        self._answers |= dict.fromkeys(layout.answers)
        self.unread |= dict.fromkeys(unread)


def _exchanges(row: Row, fields: Fields, layout: Layout) -> list[Exchange]:
    if row.problem:
        raise InputError(row.problem)
    if exchanges := exchanges_in(conversations_in(fields, layout)):
        return exchanges
    raise InputError("the logged request failed" if "error" in fields else "the row has no text")


def _body(exchange: Exchange) -> dict[str, Any]:
    messages = as_messages(exchange.before)
    body: dict[str, Any] = {"messages": messages} if messages else {"prompt": ""}
    return body if exchange.answer is None else body | {"completion": exchange.answer}
