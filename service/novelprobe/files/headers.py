"""Finds the header of a CSV file or a worksheet, and puts the cells below it under their names."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from novelprobe.errors import InputError
from novelprobe.files.rows import plain

SEARCH_ROWS = 30
NAME = re.compile(r"#|[^\W\d][\w.\-]*( [\w.\-]+)?")


def filled(cells: Iterable[Any]) -> list[str]:
    return [text for cell in cells if cell is not None and (text := str(cell).strip())]


def find_header(opening: Sequence[Sequence[Any]], text_columns: Sequence[str]) -> int | None:
    """The first row that names a text column, unless that row is data under a header that names none."""
    wanted = set(map(plain, text_columns))
    rows = [(index, cells) for index, row in enumerate(opening) if (cells := filled(row))]
    for position, (index, cells) in enumerate(rows):
        if wanted.isdisjoint(map(plain, cells)):
            continue
        if any(_heads(above, cells) for _, above in rows[:position]):
            return None
        below = rows[position + 1][1] if position + 1 < len(rows) else []
        is_title = (
            len(cells) == 1
            and plain(cells[0]) != plain(text_columns[0])
            and _are_names(below)
            and not wanted.isdisjoint(map(plain, below))
        )
        if not is_title:
            return index
    return None


def column_names(header: Sequence[Any], where: str) -> list[str]:
    names = ["" if name is None else str(name).strip() for name in header]
    while not names[-1]:
        names.pop()
    names = [name or f"column {position}" for position, name in enumerate(names, 1)]
    if len(set(map(plain, names))) < len(names):
        raise InputError(f"{where}: two columns have the same name.")
    return names


def no_header(opening: Sequence[str], text_columns: Sequence[str]) -> str:
    """What to say of a table, given its first rows as text."""
    names = " or ".join(map(repr, text_columns[:3]))
    begins = "".join(filled(opening)[:1])  # later rows may be private records
    advice = "Rename the column or, where the command has --column, name it there"
    return f"has no column named {names}. It begins {begins[:200]!r}. {advice}" if begins else "is empty"


def _are_names(cells: list[str]) -> bool:
    return len(cells) > 1 and all(map(NAME.fullmatch, cells))


def _heads(above: list[str], cells: list[str]) -> bool:
    """A title is narrower than its table, or a sentence with a comma. Anything else is part of the table."""
    if len(above) < max(len(cells), 2):
        return False
    return len(above) > 2 or _are_names(above) or any(cell.isdigit() for cell in cells)
