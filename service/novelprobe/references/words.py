"""Text as words, whatever its case, accents, punctuation, spacing and markup."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

import numpy as np
import xxhash
from numpy.typing import NDArray

from novelprobe.references.markup import strip_markup

Hashes: TypeAlias = NDArray[np.uint64]

RECITATION_WORDS = 12
LONGEST_TAIL = 4096  # in characters: how far back the last words are looked for

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # in Chinese and Japanese, each character counts as a word
_LETTER = rf"[^\W\d_{_UNSPACED}]"
# Digits are not words: verse and line numbers must not break a run, and counting is not recitation.
WORD = re.compile(rf"[{_UNSPACED}]|{_LETTER}+(?:[\u0300-\u036f]+{_LETTER}*|['’]{_LETTER}+)*")


@dataclass(frozen=True)
class Words:
    hashes: Hashes
    bounds: list[tuple[int, int]]  # in characters


def split_words(text: str) -> Words:
    plain = strip_markup(text)
    matches = list(WORD.finditer(plain.text))
    return Words(_hash_all(matches), [plain.locate(*match.span()) for match in matches])


def start_of_last(count: int, text: str) -> int | None:
    """Where the last `count` words begin, if there are that many near the end."""
    for reach in (10 * count, LONGEST_TAIL):
        offset = max(len(text) - reach, 0)
        tail = strip_markup(text[offset:])
        # The first word may be the end of a longer one.
        if len(words := list(WORD.finditer(tail.text))) >= count + bool(offset):
            return offset + tail.locate(*words[-count].span())[0]
    return None


def last_words(count: int, text: str) -> str:
    start = start_of_last(count, text)
    return text[-LONGEST_TAIL:] if start is None else text[start:]


def word_hashes(text: str) -> Hashes:
    return _hash_all(WORD.finditer(strip_markup(text).text))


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


def _hash_all(matches: Iterable[re.Match[str]]) -> Hashes:
    return np.fromiter((_hash_word(match[0]) for match in matches), np.uint64)


@lru_cache(maxsize=1 << 16)
def _hash_word(word: str) -> int:
    letters = "".join(filter(str.isalpha, unicodedata.normalize("NFKD", word).casefold()))
    return xxhash.xxh3_64_intdigest(letters.encode())
