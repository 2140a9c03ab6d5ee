"""An input file's rows, as bodies for /v1/audit."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from novelprobe.errors import InputError
from novelprobe.files.tables import TEXT_COLUMNS, Row, missing_text, read_rows


class Source:
    """Reads the file through once at the start, so that a wrong column or encoding fails before any work."""

    def __init__(self, path: Path, column: str | None, completion_column: str | None) -> None:
        self.path = path
        self._prompt_columns = (column,) if column else (*TEXT_COLUMNS, "messages")
        self._completion_columns = (completion_column or "completion",)
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a regular file. Send a pipe's output to standard input.")
        self.length = 0
        self.columns: dict[str, None] = {}
        first_problem = None
        for row in self.rows():
            self.length += 1
            self.columns |= dict.fromkeys(row.cells)
            first_problem = first_problem or (row.problem and f"line {row.line}: {row.problem}")
        if not self.length:
            raise InputError(f"{path.name} holds no rows.")
        header = Row(0, dict.fromkeys(self.columns, True))
        if not header.find(self._prompt_columns):
            cause = first_problem or f"{missing_text(self._prompt_columns)}. Name the column with --column"
            raise InputError(f"{path.name}: {cause}.")
        self.has_completions = bool(header.find(self._completion_columns))
        if completion_column and not self.has_completions:
            raise InputError(f"{path.name} has no column named {completion_column!r}.")

    @property
    def identity(self) -> list[object]:
        state = self.path.stat()
        return [
            str(self.path.resolve()),
            state.st_size,
            state.st_mtime_ns,
            *self._prompt_columns,
            *self._completion_columns,
        ]

    def rows(self) -> Iterator[Row]:
        return read_rows(self.path, self._prompt_columns)

    def body(self, row: Row) -> dict[str, Any] | str:
        """The body, or why the row has none."""
        prompt, completion = row.find(self._prompt_columns), row.find(self._completion_columns)
        if row.problem:
            return row.problem
        if not completion and (prompt is None or not str(prompt).strip()):
            return "the prompt is empty"
        body = (
            {"messages": prompt} if isinstance(prompt, list) else {"prompt": "" if prompt is None else prompt}
        )
        return body if completion is None else body | {"completion": completion}
