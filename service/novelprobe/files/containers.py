"""A reader for each kind of file. Each streams rows, and imports its library only when it is used."""

import csv
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from decimal import Decimal
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

from novelprobe.errors import InputError
from novelprobe.files.headers import SEARCH_ROWS, column_names, filled, find_header, no_header
from novelprobe.files.rows import Row, plain
from novelprobe.files.text import read_lines

DELIMITERS = ",;\t|"
NO_DELIMITER = "\x1f"
FENCE = re.compile(r"```\w*")
PIECE = 1 << 16
PARQUET_BATCH_ROWS = 256

csv.field_size_limit(1 << 30)


def text_rows(path: Path, text_columns: Sequence[str]) -> Iterator[Row]:
    return (Row(number, {text_columns[0]: line}) for number, line in _numbered_lines(path))


def json_line_rows(path: Path, text_columns: Sequence[str]) -> Iterator[Row]:
    return (json_row(number, line) for number, line in _numbered_lines(path) if not FENCE.fullmatch(line))


def json_row(number: int, line: str) -> Row:
    try:
        cells = json.loads(line)
    except (ValueError, RecursionError) as error:
        return Row(
            number, {"line": line}, f"not JSON Lines, which has one JSON object on each line ({error})"
        )
    return Row(number, cells) if isinstance(cells, dict) else Row(number, {"line": line}, "not a JSON object")


def json_rows(path: Path, text_columns: Sequence[str]) -> Iterator[Row]:
    """An array, indented objects, or JSON Lines."""
    import ijson

    first = first_line(path)
    if not first.startswith("[") and first != "{":
        yield from json_line_rows(path, text_columns)
        return
    stream = ijson.from_iter(piece.encode() for piece in read_lines(path, PIECE))
    with _reading(path, "JSON"):
        for number, item in enumerate(
            ijson.items(stream, "" if first == "{" else "item", multiple_values=True), 1
        ):
            name = "messages" if isinstance(item, list) else text_columns[0]
            yield Row(number, _as_json(item if isinstance(item, dict) else {name: item}), unit="row")


def csv_rows(path: Path, text_columns: Sequence[str]) -> Iterator[Row]:
    lines = read_lines(path)
    opening = list(islice(lines, SEARCH_ROWS))
    start, delimiter = _csv_header(path, opening, text_columns)
    reader = csv.reader(
        chain(opening[start:], lines), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    with _reading(path, "CSV"):
        columns = column_names(next(reader), f"{path}, line {start + 1}")
    in_fence = any(FENCE.fullmatch(line.strip()) for line in opening[:start])
    outside = None

    while True:
        number = start + reader.line_num + 1
        problem = None
        try:
            if (cells := next(reader, None)) is None:
                return
        except csv.Error as error:
            cells, problem = [], f"broken quotes up to line {start + reader.line_num} ({error})"
        if filled(cells[len(columns) :]):
            problem = f"{len(cells)} cells under {len(columns)} columns; quote text that holds {delimiter!r}"
        if (texts := filled(cells)) == ["```"]:
            outside = "text after the table's closing ```" if in_fence else None
        elif problem or texts:
            named = dict(zip(columns, cells + [""] * len(columns), strict=False))
            yield Row(number, named, outside or problem)


def parquet_rows(path: Path, text_columns: Sequence[str]) -> Iterator[Row]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    # Without these options, pyarrow holds a whole row group, which may be the whole file.
    with _reading(path, "Parquet"), ParquetFile(path, buffer_size=PIECE, pre_buffer=False) as file:
        # Python's datetime cannot hold nanoseconds.
        schema = pyarrow.schema(
            field.with_type(pyarrow.string()) if pyarrow.types.is_timestamp(field.type) else field
            for field in file.schema_arrow
        )
        batches = file.iter_batches(PARQUET_BATCH_ROWS, use_threads=False)
        records = (
            each for batch in batches for each in batch.cast(schema).to_pylist(maps_as_pydicts="strict")
        )
        for number, cells in enumerate(records, 1):
            if any(cell not in (None, "") for cell in cells.values()):
                yield Row(number, _as_json(cells), unit="row")


def excel_rows(path: Path, text_columns: Sequence[str]) -> Iterator[Row]:
    """Every sheet. One that has no header is a bad row, so that it is never left out silently."""
    from openpyxl import load_workbook
    from openpyxl.utils.escape import unescape

    with _reading(path, "Excel"), closing(load_workbook(path, read_only=True, data_only=True)) as book:
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some programs declare too few rows
            rows = sheet.iter_rows(values_only=True)
            opening = list(islice(rows, SEARCH_ROWS))
            unit = f"sheet {sheet.title!r}, row"
            if (start := find_header(opening, text_columns)) is None:
                if filled(lines := [",".join(filled(row)) for row in opening]):
                    yield Row(1, {}, f"the sheet {no_header(lines, text_columns)}", unit)
                continue
            columns = column_names(opening[start], f"{path}, {unit} {start + 1}")
            for number, row in enumerate(chain(opening[start + 1 :], rows), start + 2):
                cells = [unescape(cell) if isinstance(cell, str) else _as_json(cell) for cell in row]
                problem = "a cell is under no column's name" if filled(cells[len(columns) :]) else None
                if filled(cells):
                    yield Row(number, dict(zip_longest(columns, cells[: len(columns)])), problem, unit)


CONTAINERS: dict[str, Callable[[Path, Sequence[str]], Iterator[Row]]] = {
    ".csv": csv_rows,
    ".tsv": csv_rows,
    ".jsonl": json_line_rows,
    ".ndjson": json_line_rows,
    ".json": json_rows,
    ".parquet": parquet_rows,
    ".xlsx": excel_rows,
}


def first_line(path: Path, limit: int = PIECE) -> str:
    return next(filter(None, map(str.strip, read_lines(path, limit))), "")


def _numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    return ((number, text) for number, line in enumerate(read_lines(path), 1) if (text := line.strip()))


def _csv_header(path: Path, opening: list[str], text_columns: Sequence[str]) -> tuple[int, str]:
    """The header's line, and the delimiter under which it names a text column."""
    wanted = set(map(plain, text_columns))

    def split(line: str) -> tuple[list[str], str]:
        splits = [
            (next(csv.reader([line], delimiter=each, skipinitialspace=True)), each)
            for each in (NO_DELIMITER, *DELIMITERS)
        ]
        return max(splits, key=lambda pair: (not wanted.isdisjoint(map(plain, pair[0])), len(pair[0])))

    rows = list(map(split, opening))
    if (start := find_header([cells for cells, _ in rows], text_columns)) is None:
        raise InputError(f"{path} {no_header(opening, text_columns)}.")
    return start, rows[start][1]


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # these libraries raise many unrelated types for a damaged file
        cause = str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"Cannot read {path} as {kind}: {cause}.") from error


def _as_json(value: Any) -> Any:
    """Dates, decimals and bytes become what JSON can hold, so that every container gives the same types."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dict):
        return {str(name): _as_json(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return float(value) if isinstance(value, Decimal) else str(value)
