"""Keeps a table in a file, from which only the pages that are searched are read, or else in memory."""

import mmap
import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from io import BytesIO
from pathlib import Path

from filelock import FileLock

from novelprobe.references.table import Batch, Table, write_table


def table_in_memory(batches: Iterable[Batch]) -> Table:
    stamp, file = bytes(16), BytesIO()
    write_table(batches, stamp, file, BytesIO())
    return Table.read(file.getbuffer(), stamp)


def open_table(path: Path, stamp: bytes, batches: Iterable[Batch]) -> Table:
    """Reads `batches` only if the file is missing, cut short or has another stamp."""
    with suppress(OSError, ValueError):
        return _mapped(path, stamp)
    with FileLock(path.with_suffix(".lock")):
        with suppress(OSError, ValueError):  # another process may have written it meanwhile
            return _mapped(path, stamp)
        partial = path.with_suffix(".partial")
        try:
            partial.touch(0o600)
            with partial.open("wb") as file, tempfile.TemporaryFile(dir=path.parent) as scratch:
                write_table(batches, stamp, file, scratch)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        return _mapped(path, stamp)


def _mapped(path: Path, stamp: bytes) -> Table:
    with path.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    data.madvise(mmap.MADV_RANDOM)
    return Table.read(data, stamp)
