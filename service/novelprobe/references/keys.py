"""Turns a corpus into the keys of an index, a batch at a time."""

import re
from array import array
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from novelprobe.errors import InputError
from novelprobe.references.corpus import Work
from novelprobe.references.identifiers import Identifier, find_identifiers
from novelprobe.references.markup import strip_markup
from novelprobe.references.symbols import SHORTEST_OWNED, hash_symbols
from novelprobe.references.table import Batch
from novelprobe.references.words import WORD, Hashes, hash_word, packed_words, run_hashes

BATCH_CHARACTERS = 1 << 23
# A key's top two bits give its kind. A detail's key begins with its owner, whose details thus lie together.
RUNS, IDENTIFIERS, DETAILS = (np.uint64(kind << 62) for kind in range(3))
DETAIL_BITS = 30

NAME_REACH, NAMES = 200, 3  # in prose, the owner is one of the nearest names within so many characters
CAPITALIZED = re.compile(r"(?<!\w)[^\W\d_a-z][^\W\d_]+(?: [^\W\d_a-z][^\W\d_]+)+")
DETAIL_WORDS, DETAIL_LETTERS = 6, 4  # a cell of a few words is known by its longest


def run_keys(words: Hashes, length: int) -> Hashes:
    return run_hashes(words, length) >> np.uint64(2)


def identifier_keys(hashes: Hashes) -> Hashes:
    return hashes >> np.uint64(2) | IDENTIFIERS


def owner_keys(first: Hashes, second: Hashes) -> Hashes:
    """The lowest key of the details of each name, whose two words may come in either order."""
    return (first + second) >> np.uint64(32) << np.uint64(DETAIL_BITS) | DETAILS


def detail_bits(hashes: Hashes) -> Hashes:
    return hashes >> np.uint64(64 - DETAIL_BITS)


def key_batches(works: Iterable[Work], length: int) -> Iterator[Batch]:
    pending, number, keys = _Pending(), -1, 0
    for work in works:
        number += not work.is_continuation
        pending.add(work, number)
        if pending.characters >= BATCH_CHARACTERS:
            yield (batch := pending.batch(length))
            pending, keys = _Pending(), keys + len(batch.keys)
    yield (batch := pending.batch(length))
    if not keys + len(batch.keys):
        raise InputError(f"The references hold no work of {length} words or more, and no record.")


class _Pending:
    """Gathers many works, because numpy is slow on one short row at a time."""

    def __init__(self) -> None:
        self.characters = 0
        self._titles: list[str] = []
        self._words: list[bytes] = []
        self._numbers = array("i")
        self._identifiers: list[str] = []
        self._identifier_works = array("i")
        # For each detail: its work, the two words of its owner, and either its word or its symbols.
        self._owners = array("Q")
        self._owned_symbols: list[str] = []

    def add(self, work: Work, number: int) -> None:
        if not work.is_continuation:
            self._titles.append(work.title)
        text = strip_markup(work.text).text
        self._words.append(packed_words(text))
        self._numbers.append(number)
        if work.context:
            text = f"{strip_markup(work.context).text}\n{text}"
        self.characters += len(text) + len(work.title)

        names = [hash_word(word) for word in WORD.findall(work.owner) if len(word) > 1]
        owners = [(names[0], names[-1]), *pairwise(names[:4])] if len(names) > 1 else []
        owners = list(dict.fromkeys(owners))
        for found in find_identifiers(text):
            self._identifiers += found.alone
            self._identifier_works.extend([number] * len(found.alone))
            for each in found.owned:
                if owners or len(each) > SHORTEST_OWNED or found.is_labelled:
                    self._add_detail(number, owners or _names_near(text, found), symbols=each)
        for cell in work.cells if owners else ():
            if 0 < len(words := WORD.findall(cell)) <= DETAIL_WORDS and "@" not in cell:
                longest = max(words, key=len)
                if len(longest) >= DETAIL_LETTERS and (word := hash_word(longest)) not in names:
                    self._add_detail(number, owners, word=word)

    def _add_detail(self, work: int, owners: list[tuple[int, int]], word: int = 0, symbols: str = "") -> None:
        for name in owners:
            self._owners.extend((work, *name, word))
            self._owned_symbols.append(symbols)

    def batch(self, length: int) -> Batch:
        runs = run_keys(np.frombuffer(b"".join(self._words), np.uint64), length)
        sizes = [len(words) // 8 for words in self._words]
        pieces = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        is_inside = pieces[: len(runs)] == pieces[length - 1 :]
        keys = [runs[is_inside]]
        works: list[NDArray[np.int32]] = [np.array(self._numbers, np.int32)[pieces[: len(runs)][is_inside]]]
        keys.append(identifier_keys(hash_symbols(self._identifiers)))
        works.append(np.array(self._identifier_works, np.int32))
        if self._owners:
            numbers, first, second, words = np.array(self._owners, np.uint64).reshape(-1, 4).T
            keys.append(owner_keys(first, second) | detail_bits(words + hash_symbols(self._owned_symbols)))
            works.append(numbers.astype(np.int32))
        return Batch(self._titles, np.concatenate(keys), np.concatenate(works))


def _names_near(text: str, found: Identifier) -> list[tuple[int, int]]:
    """Pairs of capitalized words in the same paragraph: those before it, or else those after it."""
    before = text[max(found.start - NAME_REACH, 0) : found.start].rpartition("\n\n")[2]
    after = text[found.end : found.end + NAME_REACH].partition("\n")[0]
    return _names(before)[-NAMES:] or _names(after)[:NAMES]


def _names(text: str) -> list[tuple[int, int]]:
    return [
        (hash_word(first), hash_word(second))
        for phrase in CAPITALIZED.findall(text)
        for first, second in pairwise(phrase.split())
        if first[0].isupper() and second[0].isupper()
    ]
