"""The one reader of users' files, a row at a time."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from novelprobe.errors import InputError
from novelprobe.files.containers import CONTAINERS, DELIMITERS, first_line, json_row, text_rows
from novelprobe.files.headers import SEARCH_ROWS
from novelprobe.files.rows import Row, plain
from novelprobe.files.text import TEXT_SUFFIXES, ending, read_lines

TEXT_COLUMNS = ("prompt", "text", "input", "instruction", "question", "sentence", "content")
TABLE_SUFFIXES = tuple(CONTAINERS)


def container_of(path: Path) -> str:
    """One of TABLE_SUFFIXES, or else `.txt`. Logs have any ending, so their first line decides."""
    if (suffix := ending(path)) in CONTAINERS:
        return suffix
    # A pipe can be read only once.
    is_log = suffix not in TEXT_SUFFIXES and path.is_file() and not json_row(0, first_line(path, -1)).problem
    return ".jsonl" if is_log else ".txt"


def read_rows(
    path: Path, text_columns: Sequence[str] = TEXT_COLUMNS, container: str | None = None
) -> Iterator[Row]:
    """Skips empty rows. A row that cannot be read comes with its `problem`, and the rest follow."""
    return CONTAINERS.get(container or container_of(path), text_rows)(path, text_columns)


def read_texts(path: Path, text_columns: Sequence[str] = TEXT_COLUMNS) -> Iterator[tuple[str, Row]]:
    """For files that must be sound throughout: stops at the first bad row."""
    found = False
    for row in read_rows(path, text_columns):
        text = row.find(text_columns)
        if row.problem or not isinstance(text, str):
            raise InputError(f"{path}, {row.place}: {row.problem or missing_text(text_columns)}")
        if text.strip():
            found = True
            yield text, row
    if not found:
        raise InputError(f"{path} holds no text.")


def looks_like_a_table(path: Path, text_columns: Sequence[str]) -> bool:
    """Whether a text file opens with JSON or a header, or has logged JSON in its first lines."""
    opening = "".join(islice(read_lines(path, 1 << 16), SEARCH_ROWS)).strip()
    first = opening.partition("\n")[0]
    cells = {plain(cell.strip(' "')) for cell in re.split(f"[{DELIMITERS}]", first)}
    names = {"prompt", "text"} if len(cells) == 1 else set(map(plain, text_columns))
    keys = "|".join(map(re.escape, ("role", *text_columns)))
    return bool(
        cells & names
        or not json_row(0, first).problem
        or re.search(rf"""[{{,]\s*["']({keys})["']\s*:""", opening)
    )


def missing_text(text_columns: Sequence[str]) -> str:
    return f"no text under {' or '.join(map(repr, text_columns))}"
