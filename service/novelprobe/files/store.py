"""The cache folder, and the arrays kept there so that a second or a killed run repeats no work."""

import os
import sqlite3
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from novelprobe.errors import InputError

STORE_VERSION = 1
Arrays: TypeAlias = dict[str, NDArray[Any]]


def cache_folder() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("NOVELPROBE_CACHE_DIR") or base / "novelprobe")
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    return folder


class ArrayStore:
    """A table in an SQLite file, which several processes may use at once."""

    def __init__(self, path: Path, table: str) -> None:
        self._database, self._table = sqlite3.connect(path, timeout=600, isolation_level=None), table
        (version,) = self._database.execute("PRAGMA user_version").fetchone()
        if version > STORE_VERSION:
            raise InputError(
                f"{path} was written by a newer NovelProbe (format {version}). Upgrade to read it."
            )
        self._database.executescript(
            f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA user_version = {STORE_VERSION};"
            f"CREATE TABLE IF NOT EXISTS {table} (key TEXT PRIMARY KEY, arrays BLOB NOT NULL);"
        )
        self._migrate_vectors()

    def __contains__(self, key: str) -> bool:
        return bool(self._database.execute(f"SELECT 1 FROM {self._table} WHERE key = ?", (key,)).fetchone())

    def __getitem__(self, key: str) -> Arrays:
        query = f"SELECT arrays FROM {self._table} WHERE key = ?"
        return load(self._database.execute(query, (key,)).fetchone()[0])

    def __setitem__(self, key: str, arrays: Arrays) -> None:
        self._database.execute(f"INSERT OR REPLACE INTO {self._table} VALUES (?, ?)", (key, save(arrays)))

    def close(self) -> None:
        self._database.close()

    def _migrate_vectors(self) -> None:
        """Release 0.1.0 kept embeddings as bare bytes, in a table of their own."""
        with self._database as database:
            database.execute("BEGIN IMMEDIATE")
            if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'vectors'").fetchone():
                for key, width, data in database.execute("SELECT key, width, data FROM vectors"):
                    self[key.hex()] = {"vectors": np.frombuffer(data, "<f4").reshape(-1, width)}
                database.execute("DROP TABLE vectors")
