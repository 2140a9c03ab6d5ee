"""The cache folder, and the arrays kept there so that a second or a killed run repeats no work."""

import os
import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import structlog
from numpy.typing import NDArray
from safetensors.numpy import load, save

from novelprobe.errors import InputError

STORE_VERSION = 1
type Arrays = dict[str, NDArray[Any]]

log = structlog.get_logger()


def cache_folder() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("NOVELPROBE_CACHE_DIR") or base / "novelprobe")
    with suppress(OSError):  # then reading from it is a miss, and whoever writes to it finds out
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    return folder


class ArrayStore:
    """A table in an SQLite file, which several processes may use at once.

    What a damaged, full or read-only file cannot take is kept in memory.
    """

    def __init__(self, path: Path, table: str) -> None:
        self._path, self._table = path, table
        self._unsaved: dict[str, bytes] = {}
        self._has_warned = False
        try:
            self._open(path)
        except sqlite3.DatabaseError as error:
            self._warn(error)
            self._open(":memory:")

    def __contains__(self, key: str) -> bool:
        query = f"SELECT 1 FROM {self._table} WHERE key = ?"
        return key in self._unsaved or bool(self._database.execute(query, (key,)).fetchone())

    def __getitem__(self, key: str) -> Arrays:
        query = f"SELECT arrays FROM {self._table} WHERE key = ?"
        return load(self._unsaved.get(key) or self._database.execute(query, (key,)).fetchone()[0])

    def __setitem__(self, key: str, arrays: Arrays) -> None:
        data = save(arrays)
        try:
            self._database.execute(f"INSERT OR REPLACE INTO {self._table} VALUES (?, ?)", (key, data))
            self._unsaved.pop(key, None)
        except sqlite3.DatabaseError as error:
            self._warn(error)
            self._unsaved[key] = data

    def close(self) -> None:
        self._database.close()

    def _open(self, path: Path | str) -> None:
        self._database = sqlite3.connect(path, timeout=600, isolation_level=None)
        (version,) = self._database.execute("PRAGMA user_version").fetchone()
        if version > STORE_VERSION:
            raise InputError(
                f"{path} was written by a newer NovelProbe (format {version}). Upgrade to read it."
            )
        self._database.executescript(
            f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA user_version = {STORE_VERSION};"
            f"CREATE TABLE IF NOT EXISTS {self._table} (key TEXT PRIMARY KEY, arrays BLOB NOT NULL);"
        )
        self._migrate_vectors()

    def _warn(self, error: sqlite3.DatabaseError) -> None:
        if not self._has_warned:
            log.warning(
                "Work cannot be saved, so it is kept in memory.", path=str(self._path), cause=str(error)
            )
        self._has_warned = True

    def _migrate_vectors(self) -> None:
        """Release 0.1.0 kept embeddings as bare bytes, in a table of their own."""
        with self._database as database:
            database.execute("BEGIN IMMEDIATE")
            if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'vectors'").fetchone():
                for key, width, data in database.execute("SELECT key, width, data FROM vectors"):
                    arrays = save({"vectors": np.frombuffer(data, "<f4").reshape(-1, width)})
                    database.execute(
                        f"INSERT OR REPLACE INTO {self._table} VALUES (?, ?)", (key.hex(), arrays)
                    )
                database.execute("DROP TABLE vectors")
