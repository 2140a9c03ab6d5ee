"""Keeps vectors by a hash of what they were made from, so that a second or a killed run repeats no work."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import TypeVar

import numpy as np
import xxhash
from tqdm import tqdm

from novelprobe.engines.protocol import Floats
from novelprobe.paths import cache_folder

Item = TypeVar("Item")
STORE_FILE = "embeddings-1.sqlite"


def key_of(*parts: str | bytes) -> bytes:
    digests = (xxhash.xxh3_128_digest(part.encode() if isinstance(part, str) else part) for part in parts)
    return xxhash.xxh3_128_digest(b"".join(digests))


def saved_or_made(
    keys: Sequence[bytes],
    items: Sequence[Item],
    make: Callable[[list[Item]], Iterable[Floats]],
    description: str,
) -> Floats:
    """`make` gets the items that are not saved yet, if any, and yields a matrix for each."""
    with closing(sqlite3.connect(cache_folder() / STORE_FILE, timeout=600, isolation_level=None)) as database:
        database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, width INTEGER, data BLOB NOT NULL);"
        )
        missing = {
            key: item
            for key, item in zip(keys, items, strict=True)
            if not database.execute("SELECT 1 FROM vectors WHERE key = ?", (key,)).fetchone()
        }
        if missing:
            made = tqdm(make(list(missing.values())), description, len(missing), mininterval=2, delay=1)
            for key, matrix in zip(missing, made, strict=True):
                row = (key, matrix.shape[-1], matrix.astype("<f4").tobytes())
                database.execute("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", row)

        def read(key: bytes) -> Floats:
            width, data = database.execute("SELECT width, data FROM vectors WHERE key = ?", (key,)).fetchone()
            return np.frombuffer(data, "<f4").reshape(-1, width)

        return np.fromiter(map(read, keys), np.dtype((np.float32, read(keys[0]).shape)), len(keys))


def in_batches(items: Sequence[Item], size: int) -> Iterator[Sequence[Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))
