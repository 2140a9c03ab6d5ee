"""What the prompt gave away: an answer's words that follow the prompt's are not from memory."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from novelprobe.references.words import Hashes, last_words, split_words, word_hashes

SUPPLIED_WORDS = 5
# A probe flags a few confident tokens, so it must suspect a copy before that is certain.
COPYING_WORDS = 3
RECENT_WORDS = 14
# A copy may mend damaged words, and leave out what stood between the prompt's.
MAX_MENDED, MENDED_COST = 2, 0.75
MAX_LEFT_OUT, LEFT_OUT_COST = 4, 0.25


class Supplied:
    def __init__(self, prompt: str) -> None:
        self._prompt = prompt

    def mark(self, words: Hashes) -> NDArray[np.bool_]:
        """The words with which an answer has repeated five or more of the prompt's."""
        return self._alignments(words) >= SUPPLIED_WORDS

    def copy_at_end(self, text: str) -> tuple[bool, int]:
        """Whether `text` may end in a copy, and up to which character a recent copy is certain."""
        tail = last_words(RECENT_WORDS, text)
        words = split_words(tail)
        # An alignment is no longer than the words that are shared, and those are far quicker to count.
        shared = [word in self._vocabulary for word in words.hashes.tolist()]
        if sum(shared) < (COPYING_WORDS if any(shared[-3:]) else SUPPLIED_WORDS):
            return False, 0
        lengths = self._alignments(words.hashes)
        certain = [
            end for (_, end), length in zip(words.bounds, lengths, strict=True) if length > SUPPLIED_WORDS - 1
        ]
        # The last word may be unfinished, and the one before it mended.
        may_go_on = (lengths[-2:] >= COPYING_WORDS).any() or (lengths[-3:] > COPYING_WORDS).any()
        return bool(may_go_on), len(text) - len(tail) + certain[-1] if certain else 0

    @cached_property
    def _words(self) -> Hashes:
        return word_hashes(self._prompt)

    @cached_property
    def _vocabulary(self) -> frozenset[int]:
        return frozenset(self._words.tolist())

    def _alignments(self, words: Hashes) -> NDArray[np.float32]:
        """For each word, the best local alignment with the prompt that ends in it: matches less gaps."""
        best = np.zeros(len(words), np.float32)
        earlier: list[NDArray[np.float32]] = []  # for the last few words, by position in the prompt
        skips = np.arange(MAX_LEFT_OUT + 1)[:, None]
        for at, word in enumerate(words):
            row = np.zeros(len(self._words) + len(skips), np.float32)  # an index below 0 finds a zero
            if len(places := np.flatnonzero(self._words == word)):
                reached = np.zeros(len(places))
                for mended, before in enumerate(reversed(earlier)):
                    costs = mended * MENDED_COST + (skips > 2 * mended) * LEFT_OUT_COST
                    reached = np.maximum(reached, (before[places - 1 - skips] - costs).max(axis=0))
                # The cap keeps a long copy from paying for chance matches after its end.
                row[places] = np.minimum(reached + 1, SUPPLIED_WORDS + 0.5)
                best[at] = row[places].max()
            earlier = [*earlier[-MAX_MENDED:], row]
        return best
