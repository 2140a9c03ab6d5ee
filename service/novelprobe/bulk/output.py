"""Where audited rows go, with a checkpoint that a killed run resumes from."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import TextIOWrapper
from pathlib import Path
from typing import cast

from filelock import FileLock, Timeout
from pydantic import BaseModel, NonNegativeInt, ValidationError

from novelprobe.bulk.tally import Tally
from novelprobe.errors import InputError
from novelprobe.files.writers import RowWriter

DELIMITERS = {".csv": ",", ".tsv": "\t"}
READ_ONLY_SUFFIXES = (".parquet", ".xlsx", ".gz")


class Checkpoint(BaseModel):
    run: str  # whatever decides the rows and their verdicts
    size: NonNegativeInt
    tally: Tally


@contextmanager
def claim(path: Path | None, source: Path) -> Iterator[None]:
    """Checks that the output can be written, and keeps other runs from it. The lock ends with the process."""
    if not path:
        yield
        return
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"--output must be a file in an existing folder, and {path} is not.")
    if path.exists() and (not path.is_file() or path.samefile(source)):
        raise InputError(f"--output would replace {path}. Choose another file.")
    if path.suffix.lower() in READ_ONLY_SUFFIXES:
        raise InputError(f"--output cannot be a {path.suffix} file. Use .csv, .tsv or .jsonl.")
    try:
        lock = FileLock(f"{path}.lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another run is writing {path}. Wait for it, or choose another --output.") from None
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows cannot remove an open file, and filelock does it there
                Path(f"{path}.lock").unlink()


class Output:
    """Rows go to FILE.partial, which replaces FILE only when it is complete."""

    def __init__(self, path: Path | None, columns: list[str], run: str) -> None:
        self._path, self._columns = path, columns
        self._state = Checkpoint(run=run, size=0, tally=Tally())
        if path:
            with suppress(FileNotFoundError, ValidationError):  # without a sound checkpoint, it starts again
                saved = Checkpoint.model_validate_json(self._beside("checkpoint").read_bytes())
                if saved.run == run and saved.size <= self._beside("partial").stat().st_size:
                    self._state = saved
        self.tally = self._state.tally

    @contextmanager
    def open(self) -> Iterator[RowWriter]:
        if not self._path:
            cast(TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8", errors="backslashreplace")
            yield RowWriter(sys.stdout)
            return
        with self._beside("partial").open(
            "a", encoding="utf-8", errors="backslashreplace", newline=""
        ) as file:
            file.truncate(self._state.size)
            file.seek(self._state.size)
            delimiter = DELIMITERS.get(self._path.suffix.lower())
            yield RowWriter(file, self._columns, delimiter) if delimiter else RowWriter(file)
        self._beside("partial").replace(self._path)
        self._beside("checkpoint").unlink(missing_ok=True)

    def checkpoint(self) -> None:
        if self._path:
            self._state.size = self._beside("partial").stat().st_size
            self._beside("checkpoint.new").write_text(self._state.model_dump_json(), encoding="utf-8")
            self._beside("checkpoint.new").replace(self._beside("checkpoint"))

    def _beside(self, ending: str) -> Path:
        return Path(f"{self._path}.{ending}")
