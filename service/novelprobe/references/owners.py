"""Finds the details that give a record away only beside its owner's name, such as a PIN or a town."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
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
        self._mentions: dict[int, list[int]] = defaultdict(list)  # an owner is known by its first row
        self._details: dict[int, list[tuple[int, int]]] = defaultdict(list)  # the owners and works of each
        names = owner_keys(words.hashes[:-1], words.hashes[1:])
        firsts, lasts = table.keys.searchsorted(names), table.keys.searchsorted(names | DETAIL_MASK, "right")
        for at in np.flatnonzero(lasts > firsts).tolist():
            if (owner := int(firsts[at])) not in self._mentions:
                rows = slice(owner, min(lasts[at], owner + MOST_DETAILS))
                details = (table.keys[rows] & DETAIL_MASK).tolist()
                for detail, work in zip(details, table.works[rows].tolist(), strict=True):
                    self._details[detail].append((owner, work))
            self._mentions[owner].append(at)

    def __bool__(self) -> bool:
        return bool(self._mentions)

    def numbers_in(self, symbols: Symbols, words: Words) -> Iterator[tuple[int, int, int]]:
        """The first symbol of each, its length and its work."""
        candidates = detail_bits(symbols.hashes[symbols.starts, SHORTEST_OWNED - 1 :]).tolist()
        for first, row in zip(symbols.starts.tolist(), candidates, strict=True):
            for detail in self._details.keys() & row:
                at = bisect_right(words.bounds, symbols.places[first], key=itemgetter(1))
                if works := [work for owner, work in self._details[detail] if self._is_near(owner, at)]:
                    yield first, SHORTEST_OWNED + row.index(detail), works[0]

    def words_in(self, words: Words, supplied: frozenset[int]) -> Iterator[tuple[int, int, int]]:
        """The start, end and work of each pair of a row's words. One alone may be there by chance."""
        by_record = defaultdict(list)
        for at, detail in enumerate(detail_bits(words.hashes).tolist()):
            if detail in self._details and int(words.hashes[at]) not in supplied:
                for record in self._details[detail]:
                    by_record[record].append((at, detail))
        for (owner, work), found in by_record.items():
            for (first, detail), (last, other) in pairwise(found):
                if detail != other and last - first <= NAME_AFTER and self._is_near(owner, first):
                    yield words.bounds[first][0], words.bounds[last][1], work

    def _is_near(self, owner: int, at: int) -> bool:
        mentions = self._mentions[owner]
        return self._is_prompt or bisect_left(mentions, at - NAME_BEFORE) < bisect_right(
            mentions, at + NAME_AFTER
        )
