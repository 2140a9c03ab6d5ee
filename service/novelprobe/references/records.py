"""Finds an index's records in an answer: an identifier by itself, or a detail beside its owner's name."""

import re
from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np

from novelprobe.references.keys import DETAILS, IDENTIFIERS, identifier_keys
from novelprobe.references.markup import LONGEST_MARKUP, strip_markup
from novelprobe.references.owners import Owners, unpossessed
from novelprobe.references.supplied import Supplied
from novelprobe.references.symbols import SHORTEST_ALONE, WIDTH, Symbols, fold, symbols_of
from novelprobe.references.table import Table
from novelprobe.references.words import Words, split_words

# A match takes in the rest of its key or address, up to this many characters on each side.
MARGIN = 64
LEFT = re.compile(rf"[\w.+/@-]{{0,{MARGIN}}}\(?", re.ASCII)  # matched backwards
RIGHT = re.compile(rf"(?:[.+/@-]?\w){{0,{MARGIN}}}={{0,2}}", re.ASCII)
# Every identifier has one of these, so plain prose needs no search for them.
UNLIKE_PROSE = re.compile(r"[\d@]|[a-z][A-Z]|\w[^\w\s'’]{1,3}\w|\w{16}")


class Records:
    def __init__(self, table: Table) -> None:
        self._table = table
        identifiers, details = table.keys.searchsorted(np.array([IDENTIFIERS, DETAILS]))
        self.exist, self.have_owners = identifiers < len(table.keys), details < len(table.keys)
        self._asked_about: WeakKeyDictionary[Supplied, Owners] = WeakKeyDictionary()

    def find(self, words: Words, supplied: Supplied, with_margins: bool) -> list[tuple[int, int, int]]:
        """The start, end and work of each. It needs nothing after its last symbol, so no cut undoes one."""
        plain, owners = words.plain, []
        if self.have_owners:
            words = unpossessed(words)
            owners = [each for each in (Owners(self._table, words), self._owners_in(supplied)) if each]
        leaks = [leak for each in owners for leak in each.words_in(words, supplied.vocabulary)]
        if UNLIKE_PROSE.search(plain.text):
            symbols = Symbols(plain.text)
            numbers = (number for each in owners for number in each.numbers_in(symbols, words))
            for first, length, work in (*self._identifiers_in(symbols), *numbers):
                written = symbols.text[first : first + length]
                if len(written) == length and not supplied.has_identifier(written):
                    start, end = symbols.bounds(first, length)
                    if UNLIKE_PROSE.search(plain.text, start, end):
                        if with_margins:
                            start, end = _token_start(plain.text, start), _token_end(plain.text, end)
                        leaks.append((start, end, work))
        return [(*plain.locate(start, end), work) for start, end, work in leaks]

    def undecided_from(self, answer: str, words_from: int) -> int:
        """Moves `words_from` back to where an identifier that is not yet whole, or its margin, may begin."""
        offset = max(words_from - LONGEST_MARKUP, 0)
        before = strip_markup(answer[offset:words_from])
        start, written = len(before.text), symbols_of(strip_markup(answer[words_from:]).text)
        if "," not in written:  # or else no identifier reaches from before the words to the end
            for _ in range(WIDTH - len(written)):
                start = max(len(fold(before.text[:start]).rstrip(" ")) - 1, 0)
        start = _token_start(before.text, start)
        return offset + before.locate(start, start + 1)[0] if start < len(before.text) else words_from

    def _identifiers_in(self, symbols: Symbols) -> Iterator[tuple[int, int, int]]:
        """The first symbol, length and work of each. A part of a long one need not begin a group."""
        short = symbols.hashes[symbols.starts, SHORTEST_ALONE - 1 : WIDTH - 1]
        found, rows = self._table.look_up(identifier_keys(np.append(short, symbols.hashes[:, -1])))
        for hit in np.flatnonzero(found).tolist():
            if hit < short.size:
                group, longer = divmod(hit, WIDTH - SHORTEST_ALONE)
                first, length = int(symbols.starts[group]), SHORTEST_ALONE + longer
            else:
                first, length = hit - short.size, WIDTH
            yield first, length, int(self._table.works[rows[hit]])

    def _owners_in(self, supplied: Supplied) -> Owners:
        if supplied not in self._asked_about:
            words = unpossessed(split_words(supplied.prompt))
            self._asked_about[supplied] = Owners(self._table, words, is_prompt=True)
        return self._asked_about[supplied]


def _token_start(text: str, start: int) -> int:
    before = LEFT.match(text[max(start - MARGIN - 1, 0) : start][::-1])
    assert before
    return start - before.end()


def _token_end(text: str, end: int) -> int:
    after = RIGHT.match(text, end)
    assert after
    return after.end()
