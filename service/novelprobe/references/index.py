"""A sorted table of every 12-word run in a corpus."""

import json
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from novelprobe.errors import InputError
from novelprobe.files.store import cache_folder
from novelprobe.references.corpus import Work, corpus_files, read_works
from novelprobe.references.supplied import Supplied
from novelprobe.references.words import (
    RECITATION_WORDS,
    Hashes,
    covered,
    run_hashes,
    split_words,
    stretches,
    word_hashes,
)

# Part of a saved index's name: raise it when words are split or hashed in another way.
INDEX_VERSION = 2


@dataclass(frozen=True)
class Match:
    start: int
    end: int
    words: int
    work: int
    source: str


class ReferenceIndex:
    def __init__(
        self, runs: Hashes, works: NDArray[np.int32], titles: list[str], length: int = RECITATION_WORDS
    ) -> None:
        self._length = length
        self._runs, self._works, self._titles = runs, works, titles

    @classmethod
    def build(cls, works: Iterable[Work], length: int = RECITATION_WORDS) -> "ReferenceIndex":
        titles, per_work = [], []
        for work in works:
            titles.append(work.title)
            per_work.append(run_hashes(word_hashes(work.text), length))
        sizes = [len(runs) for runs in per_work]
        if not any(sizes):
            raise InputError(f"The references hold no work of {length} words or more.")
        runs = np.concatenate(per_work)
        per_work.clear()
        order = np.argsort(runs, kind="stable")
        return cls(
            runs[order], np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)[order], titles, length
        )

    @classmethod
    def open(cls, paths: Sequence[Path]) -> "ReferenceIndex":
        """Builds the index once; it is reused until a file of the corpus changes."""
        files = corpus_files(paths)
        state = [(str(file.resolve()), file.stat().st_size, file.stat().st_ctime_ns) for file in files]
        name = xxhash.xxh3_128_hexdigest(json.dumps([INDEX_VERSION, state]).encode())
        saved = cache_folder() / f"references-{name}.safetensors"
        if saved.exists():
            arrays = load_file(saved)
            return cls(arrays["runs"], arrays["works"], json.loads(arrays["titles"].tobytes()))
        index = cls.build(read_works(files))
        titles = np.frombuffer(json.dumps(index._titles).encode(), np.uint8)
        with tempfile.TemporaryDirectory(dir=saved.parent) as scratch:
            partial = Path(scratch, saved.name)
            save_file({"runs": index._runs, "works": index._works, "titles": titles}, partial)
            partial.replace(saved)
        return index

    @cached_property
    def digest(self) -> str:
        return xxhash.xxh3_128_hexdigest(self._runs.data)

    def find(self, answer: str, supplied: Supplied) -> list[Match]:
        """The stretches of `answer` that reproduce the corpus, less what the prompt supplied."""
        words = split_words(answer)
        runs = run_hashes(words.hashes, self._length)
        first, last = np.searchsorted(self._runs, runs), np.searchsorted(self._runs, runs, side="right")
        found = last > first
        if not found.any():
            return []
        found &= np.convolve(supplied.mark(words.hashes), np.ones(self._length), "valid") == 0

        matches = []
        for start, end in stretches(covered(found, self._length, len(words.hashes))):
            # Works share passages; the source is the one that explains the most of the stretch.
            hits = start + np.flatnonzero(found[start:end])
            holders = np.concatenate(
                [self._works[first[hit] : min(last[hit], first[hit] + 64)] for hit in hits]
            )
            candidates, votes = np.unique(holders, return_counts=True)
            work = int(candidates[votes.argmax()])
            matches.append(
                Match(words.bounds[start][0], words.bounds[end - 1][1], end - start, work, self._titles[work])
            )
        return matches

    def shared_runs(self) -> NDArray[np.int32]:
        """[pairs, 2]: two works for each run that they have in common."""
        twins = np.flatnonzero((self._runs[1:] == self._runs[:-1]) & (self._works[1:] != self._works[:-1]))
        return np.stack([self._works[twins], self._works[twins + 1]], axis=1)
