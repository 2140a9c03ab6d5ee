"""What the prompt gave away: an answer's words that follow the prompt's are not from memory."""

from collections import defaultdict
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from novelprobe.references.markup import strip_markup
from novelprobe.references.numbers import NUMBER_DIGITS
from novelprobe.references.symbols import symbols_of
from novelprobe.references.words import Hashes, last_word_hashes, last_words, split_words, word_hashes

SUPPLIED_WORDS = 5
# A probe flags a few confident tokens, so it must suspect a copy before that is certain.
COPYING_WORDS = 3
RECENT_WORDS = 14
# A copy may mend damaged words, and leave out up to four of the prompt's: two for each mended one are free.
MAX_MENDED, MENDED_COST = 2, 0.75
LEFT_OUT_COST = 0.25
# The cap keeps a long copy from paying for chance matches after its end.
HIGHEST_SCORE = SUPPLIED_WORDS + 0.5


class Supplied:
    def __init__(self, prompt: str) -> None:
        self.prompt = prompt
        self._places: dict[int, int] = {}

    def mark(self, words: Hashes) -> NDArray[np.bool_]:
        """The words with which an answer has repeated five or more of the prompt's."""
        return np.array(self._alignments(words.tolist())) >= SUPPLIED_WORDS

    def copy_at_end(self, text: str) -> tuple[bool, int]:
        """Whether `text` may end in a copy, and up to which character a recent copy is certain."""
        words = last_word_hashes(RECENT_WORDS, text).tolist()
        # An alignment is no longer than the words that are shared, and those are quicker to count.
        shared = [word in self.vocabulary for word in words]
        if sum(shared) < (COPYING_WORDS if any(shared[-3:]) else SUPPLIED_WORDS):
            return False, 0
        lengths = self._alignments(words)
        # The last word may be unfinished, and the one before it mended.
        may_go_on = max(lengths[-2:]) >= COPYING_WORDS or max(lengths[-3:]) > COPYING_WORDS
        if not (certain := [at for at, length in enumerate(lengths) if length > SUPPLIED_WORDS - 1]):
            return may_go_on, 0
        tail = last_words(len(words) - certain[-1], text)
        return may_go_on, len(text) - len(tail) + split_words(tail).bounds[0][1]

    def has_identifier(self, symbols: str) -> bool:
        """A number counts as supplied whatever country code the answer puts before it."""
        return (symbols[-NUMBER_DIGITS:] if symbols.isdigit() else symbols) in self._symbols

    @cached_property
    def _symbols(self) -> str:
        return symbols_of(strip_markup(self.prompt).text).replace(",", "")

    @cached_property
    def _words(self) -> Hashes:
        return word_hashes(self.prompt)

    @cached_property
    def vocabulary(self) -> frozenset[int]:
        return frozenset(self._words.tolist())

    def _alignments(self, words: list[int]) -> list[float]:
        """For each word, the best local alignment with the prompt that ends in it: matches less gaps.

        A set of places in the prompt is the bits of an integer, so one operation treats them all.
        """
        best = []
        # For the last few words and each score: the places that lie 1, 1 to 3 and 1 to 5 words further on.
        earlier: list[list[tuple[float, list[int]]]] = []
        for word in words:
            if word not in self.vocabulary:
                best.append(0.0)
                earlier = [[], *earlier[:MAX_MENDED]]
                continue
            left = self._places_of(word)
            reached = defaultdict(int, {1.0: left})
            for mended, row in enumerate(earlier):
                for score, ahead in row:
                    if far := ahead[-1] & left:
                        score += 1 - mended * MENDED_COST
                        reached[min(score, HIGHEST_SCORE)] |= ahead[mended] & far
                        reached[min(score - LEFT_OUT_COST, HIGHEST_SCORE)] |= far
            row = []
            for score in sorted(reached, reverse=True):
                if places := reached[score] & left:
                    left ^= places
                    near = places << 1 | places << 2 | places << 3
                    row.append((score, [places << 1, near, near | near << 2]))
            best.append(row[0][0])
            earlier = [row, *earlier[:MAX_MENDED]]
        return best

    def _places_of(self, word: int) -> int:
        if word not in self._places:
            bits = np.packbits(self._words == word, bitorder="little")
            self._places[word] = int.from_bytes(bits, "little")
        return self._places[word]
