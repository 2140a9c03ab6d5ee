"""The one reader of users' files: CSV, JSON Lines or plain text, a row at a time."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from novelprobe.errors import InputError

TEXT_COLUMNS = ("prompt", "text", "input", "instruction", "question", "sentence", "content")
CSV_SUFFIXES = (".csv", ".tsv")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TEXT_SUFFIXES = (".txt", ".md")
DELIMITERS = ",;\t|"
NO_DELIMITER = "\x1f"
HEADER_SEARCH_LINES = 30

csv.field_size_limit(1 << 30)


@dataclass(frozen=True)
class Row:
    line: int
    cells: dict[str, Any]
    problem: str | None = None

    def find(self, names: Sequence[str]) -> Any:
        """The cell under the first of `names` that this row has, in any letter case."""
        by_name = {_plain(name): value for name, value in self.cells.items()}
        return next((by_name[_plain(name)] for name in names if _plain(name) in by_name), None)


def read_rows(path: Path, text_columns: Sequence[str] = TEXT_COLUMNS) -> Iterator[Row]:
    """Skips empty rows. A row that cannot be read comes with its `problem`, and the rest follow."""
    lines = read_lines(path)
    if path.suffix.lower() in CSV_SUFFIXES:
        return _csv_rows(path, lines, text_columns)
    numbered = ((number, line.strip()) for number, line in enumerate(lines, 1) if line.strip())
    if path.suffix.lower() in JSON_SUFFIXES:
        return (_json_row(number, line) for number, line in numbered)
    return (Row(number, {text_columns[0]: line}) for number, line in numbered)


def read_texts(path: Path, text_columns: Sequence[str] = TEXT_COLUMNS) -> Iterator[tuple[str, Row]]:
    """For files that must be sound throughout: stops at the first bad row."""
    found = False
    for row in read_rows(path, text_columns):
        text = row.find(text_columns)
        if row.problem or not isinstance(text, str):
            raise InputError(f"{path}, line {row.line}: {row.problem or missing_text(text_columns)}")
        if text.strip():
            found = True
            yield text, row
    if not found:
        raise InputError(f"{path} holds no text.")


def files_in(folder: Path, suffixes: Iterable[str]) -> list[Path]:
    """At any depth and in order, without hidden ones."""
    wanted = set(suffixes)
    return sorted(
        file
        for file in folder.rglob("*")
        if file.suffix.lower() in wanted
        and file.is_file()
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
    )


def read_documents(folder: Path) -> Iterator[str]:
    """Each text file is one text. Empty ones are skipped."""
    if not (found := files_in(folder, TEXT_SUFFIXES)):
        raise InputError(f"{folder} holds no file that ends in {' or '.join(TEXT_SUFFIXES)}.")
    return (text for file in found if (text := "".join(read_lines(file)).strip()))


def read_lines(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            for line in file:
                if "\0" in line:
                    raise InputError(f"{path} holds a NUL byte, so it is not UTF-8 text. Save it as UTF-8.")
                yield line
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel, 'CSV UTF-8').") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def looks_like_a_table(path: Path) -> bool:
    """Whether the first line is a JSON object, or a header that names a text column."""
    first = next((line.strip() for line in read_lines(path) if line.strip()), "")
    cells = {_plain(cell.strip('"')) for cell in re.split(f"[{DELIMITERS}]", first)}
    return not _json_row(0, first).problem or bool(cells & {"prompt", "text"})


def missing_text(text_columns: Sequence[str]) -> str:
    return f"no text under {' or '.join(map(repr, text_columns))}"


def _plain(name: str) -> str:
    return name.strip().casefold()


def _json_row(number: int, line: str) -> Row:
    try:
        cells = json.loads(line)
    except (ValueError, RecursionError) as error:
        return Row(
            number, {"line": line}, f"not JSON Lines, which has one JSON object on each line ({error})"
        )
    return Row(number, cells) if isinstance(cells, dict) else Row(number, {"line": line}, "not a JSON object")


def _csv_rows(path: Path, lines: Iterator[str], text_columns: Sequence[str]) -> Iterator[Row]:
    opening = list(islice(lines, HEADER_SEARCH_LINES))
    start, delimiter = _find_header(path, opening, text_columns)
    reader = csv.reader(
        chain(opening[start:], lines), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    columns = [name.strip() for name in next(reader)]
    while not columns[-1]:
        columns.pop()
    columns = [name or f"column {position}" for position, name in enumerate(columns, 1)]
    if len(set(map(_plain, columns))) < len(columns):
        raise InputError(f"{path}, line {start + 1}: two columns have the same name.")

    while True:
        number = start + reader.line_num + 1
        problem = None
        try:
            if (cells := next(reader, None)) is None:
                return
        except csv.Error as error:
            cells, problem = [], f"broken quotes up to line {start + reader.line_num} ({error})"
        if _filled(cells[len(columns) :]):
            problem = f"{len(cells)} cells under {len(columns)} columns; quote text that holds {delimiter!r}"
        if problem or _filled(cells):
            yield Row(number, dict(zip(columns, cells + [""] * len(columns), strict=False)), problem)


def _filled(cells: Iterable[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _find_header(path: Path, opening: list[str], text_columns: Sequence[str]) -> tuple[int, str]:
    """The first line that names a text column, and the delimiter under which it does."""
    wanted = set(map(_plain, text_columns))
    for index, line in enumerate(opening):
        for delimiter in (NO_DELIMITER, *DELIMITERS):
            if wanted & set(
                map(_plain, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
            ):
                return index, delimiter
    if not _filled(opening):
        raise InputError(f"{path} is empty.")
    first = next(line.strip() for line in opening if line.strip())
    raise InputError(
        f"{path} has no column named {' or '.join(map(repr, text_columns))}. It begins {first[:100]!r}."
    )
