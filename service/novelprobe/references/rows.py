"""Takes a table of references apart: its header, and each row's texts and other cells."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from novelprobe.files.cells import decoded, is_blank
from novelprobe.files.containers import DELIMITERS
from novelprobe.files.conversations import (
    Conversation,
    Exchange,
    conversations_in,
    exchanges_in,
)
from novelprobe.files.formats import Fields, layout_of
from novelprobe.files.headers import SEARCH_ROWS, filled
from novelprobe.files.tables import container_of
from novelprobe.files.text import read_lines

TEXT_COLUMNS = ("text", "content")


def take_texts(fields: Fields) -> list[Exchange]:
    """Takes a row's text out of it, or else its conversations, if they have an answer."""
    for name in TEXT_COLUMNS:
        if isinstance(fields.get(name), str):
            return [Exchange((), fields.pop(name))]
    layout = layout_of(fields)
    exchanges = exchanges_in(conversations_in(fields, layout)) if layout.prompt or layout.answers else []
    if not any(each.answer for each in exchanges):
        return []
    for name in (*layout.prompt, *layout.answers):
        fields.pop(name, None)
    return exchanges


def last_request(turns: Conversation) -> list[str]:
    """The turns since the last answer."""
    return [turn.content for turn in takewhile(lambda turn: turn.role != "assistant", reversed(turns))]


def flattened(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value := decoded(value), dict):
        for key, each in value.items():
            yield from flattened(str(key).casefold(), each)
    elif isinstance(value, list):
        for each in value:
            yield from flattened(name, each)
    elif not is_blank(value):
        yield name, str(value)


def likely_header(file: Path) -> list[str]:
    """Records may have any columns. Their header is the first row that is more than half as wide as any."""
    openings: list[list[Sequence[Any]]] = []
    if (container := container_of(file)) in (".csv", ".tsv"):
        lines = list(islice(read_lines(file), SEARCH_ROWS))
        splits = ([next(csv.reader([line], delimiter=each)) for line in lines] for each in DELIMITERS)
        openings = [list(max(splits, key=lambda rows: sum(len(row) > 1 for row in rows)))]
    elif container == ".xlsx":
        from openpyxl import load_workbook

        # The table's reader names what is wrong with a damaged file.
        with suppress(Exception), closing(load_workbook(file, read_only=True, data_only=True)) as book:
            for sheet in book.worksheets:
                sheet.reset_dimensions()
                openings.append(list(islice(sheet.iter_rows(values_only=True), SEARCH_ROWS)))
    names: list[str] = []
    for rows in ([filled(row) for row in opening] for opening in openings):
        names += next((row for row in rows if 2 * len(row) > max(map(len, rows))), [])
    return names
