"""Text as words, whatever its case, accents, punctuation, spacing and markup."""

import re
import sys
import unicodedata
from array import array
from collections.abc import Iterator
from functools import cache, cached_property, lru_cache

import numpy as np
import xxhash
from numpy.typing import NDArray

from novelprobe.references.markup import strip_markup

type Hashes = NDArray[np.uint64]

RECITATION_WORDS = 12
LONGEST_TAIL = 4096  # in characters: how far back the last words are looked for
CACHED_TOKENS = 1 << 18

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # in Chinese and Japanese, each character counts as a word
_LETTER = rf"[^\W\d_{_UNSPACED}]"
# Digits are not words: verse and line numbers must not break a run, and counting is not recitation.
WORD = re.compile(rf"[{_UNSPACED}]|{_LETTER}+(?:[\u0300-\u036f]+{_LETTER}*|['’]{_LETTER}+)*")
_ASCII_FOLDING = re.sub(rb"[^a-z'\x80-\xff]", b" ", bytes(range(256)).lower())


class Words:
    def __init__(self, text: str) -> None:
        self.plain = strip_markup(text)
        self.hashes: Hashes = np.frombuffer(packed_words(self.plain.text), np.uint64)

    @cached_property
    def bounds(self) -> list[tuple[int, int]]:
        """In characters. They cost far more than the hashes, and most answers need none."""
        return [self.plain.locate(*match.span()) for match in WORD.finditer(self.plain.text)]


def split_words(text: str) -> Words:
    return Words(text)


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


def last_word_hashes(count: int, text: str) -> Hashes:
    words = word_hashes(text[-10 * count :])
    return words[-count:] if len(words) > count else word_hashes(last_words(count, text))


def word_hashes(text: str) -> Hashes:
    return Words(text).hashes


def packed_words(plain: str) -> bytes:
    """The words' hashes as bytes, for a text with no markup."""
    tokens = plain.encode(errors="replace").translate(_ASCII_FOLDING).split()
    return b"".join(map(_PACKED.__getitem__, tokens))


def run_hashes(words: Hashes, length: int) -> Hashes:
    """One hash for each run of `length` consecutive words."""
    if len(words) < length:
        return np.zeros(0, np.uint64)
    return np.correlate(words, _run_factors(length)).astype(np.uint64, copy=False)


def covered(starts: NDArray[np.bool_], length: int, total: int) -> NDArray[np.bool_]:
    """Which of `total` positions lie in a window of `length` that begins at a marked start."""
    return np.convolve(starts, np.ones(length)) > 0 if len(starts) else np.zeros(total, bool)


def stretches(marked: NDArray[np.bool_]) -> Iterator[tuple[int, int]]:
    """The start and end of each unbroken stretch of marked positions."""
    edges = np.flatnonzero(np.diff(marked, prepend=False, append=False)).tolist()
    return zip(edges[::2], edges[1::2], strict=True)


class _Packed(dict[bytes, bytes]):
    """Remembers the hashes of the words in what stands between two spaces."""

    def __missing__(self, token: bytes) -> bytes:
        if token.isalpha():
            packed = xxhash.xxh3_64_intdigest(token).to_bytes(8, sys.byteorder)
        else:
            packed = array("Q", map(hash_word, WORD.findall(token.decode()))).tobytes()
        if len(self) >= CACHED_TOKENS:
            self.clear()
        if len(token) < 32:
            self[token] = packed
        return packed


_PACKED = _Packed()


@cache
def _run_factors(length: int) -> Hashes:
    return np.array([pow(0x9E3779B97F4A7C15, power, 2**64) for power in reversed(range(length))], np.uint64)


@lru_cache(maxsize=1 << 16)
def hash_word(word: str) -> int:
    letters = "".join(filter(str.isalpha, unicodedata.normalize("NFKD", word).casefold()))
    return xxhash.xxh3_64_intdigest(letters.encode())
