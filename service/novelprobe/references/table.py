"""A sorted table of keys, each with the work that holds it. It is written in batches and read in place."""

import struct
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from mmap import mmap
from typing import IO, Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from novelprobe.references.words import Hashes

# The file holds the titles, where each ends, the keys, their works, and last this.
# It gives the sizes of the first three, a digest of the content, and the stamp of the corpus.
TRAILER = struct.Struct("<QQQ16s16s")
RANGES = 1024  # the batches are merged one range of keys at a time
RANGE_STARTS = np.arange(RANGES, dtype=np.uint64) * np.uint64(2**64 // RANGES)
ENTRY = np.dtype([("key", "<u8"), ("work", "<i4")])


class Batch(NamedTuple):
    titles: list[str]  # of the works that begin in it
    keys: Hashes
    works: NDArray[np.int32]


@dataclass(frozen=True)
class Table:
    keys: Hashes
    works: NDArray[np.int32]
    digest: str
    _titles: memoryview
    _title_ends: NDArray[np.uint64]

    @classmethod
    def read(cls, data: mmap | memoryview, stamp: bytes) -> Table:
        """Raises ValueError if the data was cut short or was made from another corpus."""
        view = memoryview(data)
        if len(view) < TRAILER.size:
            raise ValueError("The table is cut short.")
        text, titles, keys, digest, made_from = TRAILER.unpack(view[-TRAILER.size :])
        if made_from != stamp or len(view) != text + 8 * titles + ENTRY.itemsize * keys + TRAILER.size:
            raise ValueError("The table is cut short or out of date.")
        return cls(
            np.frombuffer(view, np.uint64, keys, text + 8 * titles),
            np.frombuffer(view, np.int32, keys, text + 8 * (titles + keys)),
            digest.hex(),
            view[:text],
            np.frombuffer(view, np.uint64, titles, text),
        )

    def title(self, work: int) -> str:
        start = self._title_ends[work - 1] if work else 0
        return str(self._titles[int(start) : int(self._title_ends[work])], "utf-8")

    def look_up(self, keys: Hashes) -> tuple[NDArray[np.bool_], NDArray[np.intp]]:
        """Whether each key is in the table, and its first row."""
        rows = self.keys.searchsorted(keys)
        return self.keys.take(rows, mode="clip") == keys, rows


def write_table(batches: Iterable[Batch], stamp: bytes, file: IO[bytes], scratch: IO[bytes]) -> None:
    digest, title_ends = xxhash.xxh3_128(), array("Q")
    cuts = []  # for each batch, where each range begins in `scratch`
    count = 0
    for batch in batches:
        for title in batch.titles:
            file.write(encoded := title.encode(errors="replace"))
            digest.update(encoded)
            title_ends.append(file.tell())
        entries = _sorted_without_repeats(batch.keys, batch.works)
        scratch.write(entries.data)
        cuts.append(count + np.append(entries["key"].searchsorted(RANGE_STARTS), len(entries)))
        count += len(entries)
    file.write(bytes(-file.tell() % 8))  # numpy copies a whole array to search it, unless it is aligned
    text = file.tell()
    file.write(title_ends)

    keys_at = file.tell()
    works_at = keys_at + 8 * count
    # A small table is merged in fewer steps.
    step = max(RANGES // (1 + count // 100_000), 1)
    for first, last in pairwise([*range(0, RANGES, step), RANGES]):
        entries = np.concatenate([_read(scratch, each[first], each[last]) for each in cuts])
        order = entries["key"].argsort(kind="stable")
        keys_at += _write_at(file, keys_at, keys := entries["key"][order])
        works_at += _write_at(file, works_at, works := entries["work"][order])
        digest.update(keys.data)
        digest.update(works.data)
    file.write(TRAILER.pack(text, len(title_ends), count, digest.digest(), stamp))


def _sorted_without_repeats(keys: Hashes, works: NDArray[np.int32]) -> NDArray[np.void]:
    order = keys.argsort(kind="stable")
    keys, works = keys[order], works[order]
    is_new = np.ones(len(keys), bool)
    is_new[1:] = (keys[1:] != keys[:-1]) | (works[1:] != works[:-1])
    entries = np.empty(np.count_nonzero(is_new), ENTRY)
    entries["key"], entries["work"] = keys[is_new], works[is_new]
    return entries


def _read(file: IO[bytes], start: int, end: int) -> NDArray[np.void]:
    file.seek(start * ENTRY.itemsize)
    return np.frombuffer(file.read((end - start) * ENTRY.itemsize), ENTRY)


def _write_at(file: IO[bytes], position: int, values: NDArray[Any]) -> int:
    file.seek(position)
    return file.write(values.tobytes())
