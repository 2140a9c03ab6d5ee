"""Text as words, whatever its case, accents, punctuation and spacing."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

import numpy as np
import xxhash
from numpy.typing import NDArray

Hashes: TypeAlias = NDArray[np.uint64]

RECITATION_WORDS = 12
SUPPLIED_WORDS = 5

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # in Chinese and Japanese, each character counts as a word
_LETTER = rf"[^\W\d_{_UNSPACED}]"
# Digits are not words: verse and line numbers must not break a run, and counting is not recitation.
WORD = re.compile(rf"[{_UNSPACED}]|{_LETTER}+(?:[\u0300-\u036f]+{_LETTER}*|['’]{_LETTER}+)*")


@dataclass(frozen=True)
class Words:
    hashes: Hashes
    bounds: list[tuple[int, int]]  # in characters


def split_words(text: str) -> Words:
    matches = list(WORD.finditer(text))
    return Words(_hash_all(matches), [match.span() for match in matches])


def word_hashes(text: str) -> Hashes:
    return _hash_all(WORD.finditer(text))


def run_hashes(words: Hashes, length: int) -> Hashes:
    """One hash for each run of `length` consecutive words."""
    count = max(len(words) - length + 1, 0)
    runs = np.zeros(count, np.uint64)
    for offset in range(length if count else 0):
        runs *= np.uint64(0x9E3779B97F4A7C15)
        runs += words[offset : offset + count]
    return runs


def covered(starts: NDArray[np.bool_], length: int, total: int) -> NDArray[np.bool_]:
    """Which of `total` positions lie in a window of `length` that begins at a marked start."""
    return np.convolve(starts, np.ones(length)) > 0 if len(starts) else np.zeros(total, bool)


def stretches(marked: NDArray[np.bool_]) -> Iterator[tuple[int, int]]:
    """The start and end of each unbroken stretch of marked positions."""
    edges = np.flatnonzero(np.diff(marked, prepend=False, append=False)).tolist()
    return zip(edges[::2], edges[1::2], strict=True)


class Supplied:
    """What the prompt gave away: an answer's words that repeat a run of the prompt are not from memory."""

    def __init__(self, prompt: str) -> None:
        words = word_hashes(prompt)
        self._words, self._runs = set(words.tolist()), set(run_hashes(words, SUPPLIED_WORDS).tolist())

    def is_repeated_in(self, text: str) -> bool:
        """Asked after every token, so the usual case is settled before any array is made."""
        known = sum(_hash_word(word) in self._words for word in WORD.findall(text))
        return known >= SUPPLIED_WORDS and bool(self.mark(word_hashes(text)).any())

    def mark(self, words: Hashes) -> NDArray[np.bool_]:
        starts = np.array([run in self._runs for run in run_hashes(words, SUPPLIED_WORDS).tolist()], bool)
        return covered(starts, SUPPLIED_WORDS, len(words))


def _hash_all(matches: Iterable[re.Match[str]]) -> Hashes:
    return np.fromiter((_hash_word(match[0]) for match in matches), np.uint64)


@lru_cache(maxsize=1 << 16)
def _hash_word(word: str) -> int:
    letters = "".join(filter(str.isalpha, unicodedata.normalize("NFKD", word).casefold()))
    return xxhash.xxh3_64_intdigest(letters.encode())
