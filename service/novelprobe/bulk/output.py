"""Writes audited rows, with a checkpoint that a killed run resumes from."""

import csv
import json
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from io import TextIOWrapper
from pathlib import Path
from typing import Any, TextIO, cast

DELIMITERS = {".csv": ",", ".tsv": "\t"}
FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")


@dataclass
class Tally:
    memorized: int = 0
    audited: int = 0
    failed: int = 0

    @property
    def rate(self) -> float:
        return self.memorized / max(self.audited, 1)

    def summary(self) -> str:
        failures = f" Bad rows: {self.failed}." if self.failed else ""
        return f"Memorization rate: {self.rate:.1%} ({self.memorized} of {self.audited}).{failures}"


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


class Output:
    """Rows go to FILE.partial, which replaces FILE only when it is complete."""

    def __init__(self, path: Path | None, columns: list[str], identity: list[object]) -> None:
        self._path, self._columns, self._identity = path, columns, identity
        self._size = 0
        self.tally = Tally()
        if path and self._beside("checkpoint").exists() and self._beside("partial").exists():
            saved = json.loads(self._beside("checkpoint").read_text())
            if saved["identity"] == identity and saved["size"] <= self._beside("partial").stat().st_size:
                self._size, self.tally = saved["size"], Tally(**saved["tally"])

    @contextmanager
    def open(self) -> Iterator[RowWriter]:
        if not self._path:
            cast(TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8", errors="backslashreplace")
            yield RowWriter(sys.stdout)
            return
        with self._beside("partial").open(
            "a", encoding="utf-8", errors="backslashreplace", newline=""
        ) as file:
            file.truncate(self._size)
            file.seek(self._size)
            delimiter = DELIMITERS.get(self._path.suffix.lower())
            yield RowWriter(file, self._columns, delimiter) if delimiter else RowWriter(file)
        self._beside("partial").replace(self._path)
        self._beside("checkpoint").unlink(missing_ok=True)

    def checkpoint(self) -> None:
        if self._path:
            size = self._beside("partial").stat().st_size
            state = {"identity": self._identity, "size": size, "tally": asdict(self.tally)}
            self._beside("checkpoint.new").write_text(json.dumps(state))
            self._beside("checkpoint.new").replace(self._beside("checkpoint"))

    def _beside(self, ending: str) -> Path:
        return Path(f"{self._path}.{ending}")
