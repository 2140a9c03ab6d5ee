"""The documents of a folder, a table or a log of conversations, one at a time."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from novelprobe.bulk.columns import Columns
from novelprobe.bulk.source import Source
from novelprobe.errors import InputError
from novelprobe.files.tables import TABLE_SUFFIXES, container_of
from novelprobe.files.text import TEXT_SUFFIXES, ending, files_in, read_lines
from novelprobe.model.tokenizer import Messages
from novelprobe.scan.results import PAGE_FILE, RESULTS_FILE

SUFFIXES = (*TEXT_SUFFIXES, *TABLE_SUFFIXES)
NAME_COLUMNS = ("title", "id")
SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Document:
    name: str
    text: str
    messages: Messages = ()  # what the text answers, if it is a turn of a conversation
    error: str | None = None


class Corpus:
    """Can be read many times. A table's columns are checked at once, as `audit` checks them."""

    def __init__(self, path: Path, columns: Columns, output: Path) -> None:
        """The scan's own results, in `output`, may lie inside the folder and are no documents."""
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        self.path = path
        self._files, self.other_files = [path], []
        if path.is_dir():
            own = {(output / name).resolve() for name in (RESULTS_FILE, PAGE_FILE)}
            found = [file for file in files_in(path) if file.resolve() not in own]
            self._files = [file for file in found if ending(file) in SUFFIXES]
            self.other_files = [_clean(file.name) for file in found if ending(file) not in SUFFIXES]
        self._tables = {file: Source(file, columns) for file in self._files if container_of(file) != ".txt"}
        if not self._files:
            raise InputError(f"{path} holds no file that ends in {', '.join(SUFFIXES)}.")

    @property
    def unread_columns(self) -> list[str]:
        return list(dict.fromkeys(name for table in self._tables.values() for name in table.unread))

    def __iter__(self) -> Iterator[Document]:
        for file in self._files:
            name = file.relative_to(self.path).as_posix() if self.path.is_dir() else file.name
            if file in self._tables:
                yield from _rows(name, self._tables[file])
            elif text := _clean("".join(read_lines(file))).rstrip():
                yield Document(_clean(name), text)


def _rows(file: str, table: Source) -> Iterator[Document]:
    """Each answer in a row is a document. A row with no answer is one itself."""
    for row in table.rows():
        name = _clean(str(row.find(NAME_COLUMNS) or f"{file}, {row.place}"))
        if isinstance(bodies := table.bodies(row), str):
            yield Document(name, "", error=bodies)
            continue
        answered = [body for body in bodies if "completion" in body]
        for number, body in enumerate(answered or bodies, 1):
            messages = [turn | {"content": _clean(turn["content"])} for turn in body.get("messages", ())]
            if answered:
                turn = f", answer {number}" * (len(answered) > 1)
                yield Document(name + turn, _clean(body["completion"]), messages)
            else:
                yield Document(name, "\n\n".join(turn["content"] for turn in messages))


def _clean(text: str) -> str:
    """A Windows line end would break every run, and no tokenizer takes a lone surrogate."""
    return SURROGATE.sub("\ufffd", text.replace("\r\n", "\n"))
