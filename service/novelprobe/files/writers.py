"""Writes rows as CSV or JSON Lines."""

import csv
import json
import re
from collections.abc import Iterable
from typing import Any, TextIO

FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")


class RowWriter:
    def __init__(self, file: TextIO, columns: list[str] | None = None, delimiter: str = ",") -> None:
        """With columns it writes CSV, and otherwise JSON Lines."""
        self._file, self._columns = file, columns
        self._csv = csv.writer(file, delimiter=delimiter)
        if columns and not file.tell():
            self._csv.writerow(map(_inert, columns))

    def write(self, rows: Iterable[dict[str, Any]]) -> None:
        if self._columns:
            self._csv.writerows([_inert(row.get(name)) for name in self._columns] for row in rows)
        else:
            self._file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        self._file.flush()


def _inert(value: Any) -> str:
    """A cell that a spreadsheet shows as text and never runs."""
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return f"'{text}" if FORMULA.match(text) and not NUMBER.fullmatch(text) else text
