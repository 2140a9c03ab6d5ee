"""Finds the details that give a record away only beside its owner's name, such as a PIN or a town."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import itemgetter

import numpy as np

from novelprobe.references.keys import DETAIL_BITS, detail_bits, owner_keys
from novelprobe.references.symbols import SHORTEST_OWNED, Symbols
from novelprobe.references.table import Table
from novelprobe.references.words import Words, split_words

# How many words a name may stand before or after a detail. Those after it must be held back.
NAME_BEFORE, NAME_AFTER = 30, 8
MOST_DETAILS = 1024  # of one name
DETAIL_MASK = np.uint64((1 << DETAIL_BITS) - 1)
POSSESSIVE = re.compile(r"['’][sS]\b")


def unpossessed(words: Words) -> Words:
    """So that "Whitfield's" names Whitfield. Its bounds are those of the text with no markup."""
    text = POSSESSIVE.sub("  ", words.plain.text)
    return words if text == words.plain.text and not words.plain.changed else split_words(text)


class Owners:
    """Everyone whom a text names. One who is named in the prompt stands beside all of the answer."""

    def __init__(self, table: Table, words: Words, is_prompt: bool = False) -> None:
        self._is_prompt = is_prompt
        self._mentions: list[tuple[int, int]] = []  # a word's number and an owner, known by its first row
        self._works: dict[int, dict[int, set[int]]] = defaultdict(dict)  # by detail and then owner
        self._for_prompt: dict[tuple[int, int], int | None] = {}
        names = owner_keys(words.hashes[:-1], words.hashes[1:])
        firsts, lasts = table.keys.searchsorted(names), table.keys.searchsorted(names | DETAIL_MASK, "right")
        known = set()
        for at in np.flatnonzero(lasts > firsts).tolist():
            if (owner := int(firsts[at])) not in known:
                known.add(owner)
                rows = slice(owner, min(lasts[at], owner + MOST_DETAILS))
                details = (table.keys[rows] & DETAIL_MASK).tolist()
                for detail, work in zip(details, table.works[rows].tolist(), strict=True):
                    self._works[detail].setdefault(owner, set()).add(work)
            self._mentions.append((at, owner))

    def __bool__(self) -> bool:
        return bool(self._mentions)

    def numbers_in(self, symbols: Symbols, words: Words) -> Iterator[tuple[int, int, int]]:
        """The first symbol of each, its length and its work."""
        candidates = detail_bits(symbols.hashes[symbols.starts, SHORTEST_OWNED - 1 :]).tolist()
        for first, row in zip(symbols.starts.tolist(), candidates, strict=True):
            for detail in self._works.keys() & row:
                at = bisect_right(words.bounds, symbols.places[first], key=itemgetter(1))
                if (work := self._work_near(at, detail, detail)) is not None:
                    yield first, SHORTEST_OWNED + row.index(detail), work

    def words_in(self, words: Words, supplied: frozenset[int]) -> Iterator[tuple[int, int, int]]:
        """The start, end and work of each pair of a row's words. One alone may be there by chance."""
        found = [
            (at, detail)
            for at, detail in enumerate(detail_bits(words.hashes).tolist())
            if detail in self._works and int(words.hashes[at]) not in supplied
        ]
        for number, (first, detail) in enumerate(found, 1):
            for last, other in found[number : number + NAME_AFTER]:
                is_pair = detail != other and last - first <= NAME_AFTER
                if is_pair and (work := self._work_near(first, detail, other)) is not None:
                    yield words.bounds[first][0], words.bounds[last][1], work

    def _work_near(self, at: int, detail: int, other: int) -> int | None:
        """One that has both details, and whose owner is named near that word."""
        if self._is_prompt:
            if (detail, other) not in self._for_prompt:
                owners = self._works[detail].keys() & self._works[other].keys()
                self._for_prompt[detail, other] = self._work_of(owners, detail, other)
            return self._for_prompt[detail, other]
        first = bisect_left(self._mentions, at - NAME_BEFORE, key=itemgetter(0))
        last = bisect_right(self._mentions, at + NAME_AFTER, key=itemgetter(0))
        return self._work_of((owner for _, owner in self._mentions[first:last]), detail, other)

    def _work_of(self, owners: Iterable[int], detail: int, other: int) -> int | None:
        these, those = self._works[detail], self._works[other]
        shared = (these[owner] & those[owner] for owner in owners if owner in these and owner in those)
        return next((min(works) for works in shared if works), None)
