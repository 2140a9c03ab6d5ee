"""Matches answers with a corpus: with every 12-word run in it, and with its records."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path

import numpy as np
import structlog
import xxhash
from numpy.typing import NDArray

from novelprobe.files.store import cache_folder
from novelprobe.references.corpus import Work, corpus_files, read_works
from novelprobe.references.keys import IDENTIFIERS, key_batches, run_keys
from novelprobe.references.markup import without_unfinished_markup
from novelprobe.references.owners import NAME_AFTER, NAME_BEFORE
from novelprobe.references.records import Records
from novelprobe.references.storage import open_table, table_in_memory
from novelprobe.references.supplied import SUPPLIED_WORDS, Supplied
from novelprobe.references.table import Table
from novelprobe.references.words import (
    LONGEST_TAIL,
    RECITATION_WORDS,
    Words,
    covered,
    split_words,
    start_of_last,
    stretches,
    word_hashes,
)

# Part of a saved index's stamp: raise it when a corpus is read, split or hashed in another way.
INDEX_VERSION = 5
MOST_HOLDERS = 64
CUT_WORDS = 2 * SUPPLIED_WORDS  # after a cut, so many may be a copy of the prompt that does not show yet

log = structlog.get_logger()


@dataclass(frozen=True)
class Match:
    start: int
    end: int
    words: int
    work: int
    source: str


class ReferenceIndex:
    def __init__(self, table: Table, length: int = RECITATION_WORDS) -> None:
        self._table, self._length, self._records = table, length, Records(table)
        self.digest, self.has_records = table.digest, self._records.exist

    @classmethod
    def build(cls, works: Iterable[Work], length: int = RECITATION_WORDS) -> ReferenceIndex:
        """In memory."""
        return cls(table_in_memory(key_batches(works, length)), length)

    @classmethod
    def open(cls, paths: Sequence[Path]) -> ReferenceIndex:
        """Builds the index once, in the cache folder. It is reused until a file of the corpus changes."""
        files = corpus_files(paths)
        state = [(str(file.resolve()), file.stat().st_size, file.stat().st_ctime_ns) for file in files]
        stamp = xxhash.xxh3_128_digest(json.dumps([INDEX_VERSION, state]).encode())
        name = xxhash.xxh3_128_hexdigest(json.dumps([str(path.resolve()) for path in paths]).encode())
        saved = cache_folder() / f"references-{name}.index"
        try:
            return cls(
                open_table(saved, stamp, key_batches(read_works(files, in_pieces=True), RECITATION_WORDS))
            )
        except OSError as error:
            log.warning(
                "The index of the references cannot be saved, so it is kept in memory.", cause=str(error)
            )
        return cls.build(read_works(files, in_pieces=True))

    def find(self, answer: str, supplied: Supplied, first_word: int = 0) -> list[Match]:
        """The stretches of `answer` that reproduce the corpus, less what the prompt supplied."""
        words = split_words(answer)
        found = list(self._runs_in(words, supplied, first_word))
        if leaks := self._records_in(words, supplied, with_margins=True):
            return [
                replace(each, words=max(len(word_hashes(answer[each.start : each.end])), 1))
                for each in _united([*found, *leaks])
            ]
        return found

    def find_records(self, answer: str, supplied: Supplied) -> list[Match]:
        """Only the symbols that matched, so that two records stay apart however close they stand."""
        return self._records_in(split_words(answer), supplied, with_margins=False)

    def find_at_end(self, answer: str, supplied: Supplied) -> list[Match]:
        """The matches among the newest words of a growing answer. Its cost does not grow with the answer."""
        reach = NAME_BEFORE + NAME_AFTER if self._records.have_owners else self._length
        start = start_of_last(reach + CUT_WORDS + SUPPLIED_WORDS, answer)
        shift = max(len(answer) - LONGEST_TAIL, 0) if start is None else start
        return [
            replace(each, start=each.start + shift, end=each.end + shift)
            for each in self.find(answer[shift:], supplied, CUT_WORDS if start else 0)
        ]

    def undecided_from(self, answer: str) -> int:
        """Where the text begins that more text could still make part of a match."""
        answer = without_unfinished_markup(answer)
        start = start_of_last(self._length, answer) or 0
        return self._records.undecided_from(answer, start) if start and self.has_records else start

    def shared_runs(self) -> NDArray[np.int32]:
        """[pairs, 2]: two works for each run that they have in common."""
        count = self._table.keys.searchsorted(IDENTIFIERS)
        runs, works = self._table.keys[:count], self._table.works[:count]
        twins = np.flatnonzero((runs[1:] == runs[:-1]) & (works[1:] != works[:-1]))
        return np.stack([works[twins], works[twins + 1]], axis=1)

    def _records_in(self, words: Words, supplied: Supplied, with_margins: bool) -> list[Match]:
        leaks = self._records.find(words, supplied, with_margins) if self.has_records else []
        return [Match(start, end, 0, work, self._table.title(work)) for start, end, work in leaks]

    def _runs_in(self, words: Words, supplied: Supplied, first_word: int) -> Iterator[Match]:
        runs = run_keys(words.hashes, self._length)
        found, first = self._table.look_up(runs)
        found[:first_word] = False
        if not found.any():
            return
        found &= np.convolve(supplied.mark(words.hashes), np.ones(self._length), "valid") == 0
        last = np.minimum(self._table.keys.searchsorted(runs, side="right"), first + MOST_HOLDERS)
        for start, end in stretches(covered(found, self._length, len(words.hashes))):
            # Works share passages; the source is the one that explains the most of the stretch.
            hits = start + np.flatnonzero(found[start:end])
            holders = np.concatenate([self._table.works[first[hit] : last[hit]] for hit in hits])
            candidates, votes = np.unique(holders, return_counts=True)
            work = int(candidates[votes.argmax()])
            yield Match(
                words.bounds[start][0], words.bounds[end - 1][1], end - start, work, self._table.title(work)
            )


def _united(matches: list[Match]) -> list[Match]:
    united: list[Match] = []
    for match in sorted(matches, key=attrgetter("start")):
        if united and match.start <= united[-1].end:
            united[-1] = replace(united[-1], end=max(united[-1].end, match.end))
        else:
            united.append(match)
    return united
