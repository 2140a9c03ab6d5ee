"""Text as bare letters and digits, so that an identifier is the same however it is grouped."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import xxhash

from novelprobe.references.words import Hashes

WIDTH = 16  # the most symbols that are hashed together
SHORTEST_ALONE, SHORTEST_OWNED = 8, 4
LONGEST_GAP = 3
_FACTORS = np.array([xxhash.xxh3_64_intdigest(bytes([at])) | 1 for at in range(WIDTH)], np.uint64)
_WINDOW = np.arange(WIDTH)
_GROUP = re.compile(r"[a-z]+|[0-9]+")
_PHONE_PREFIX = re.compile(r"\+([0-9]{1,3})(?=[0-9])|[01](?<![0-9].)(?=[0-9])")


class _Folding(dict[int, str]):
    """Gives a character's symbol, a space if it may stand inside an identifier, or else a comma."""

    def __missing__(self, code: int) -> str:
        plain = unicodedata.normalize("NFKC", chr(code)).lower()
        if plain.isdecimal() and len(plain) == 1:
            folded = str(int(plain))
        elif len(plain) == 1 and plain.isascii() and (plain.isalpha() or plain == "@"):
            folded = plain
        else:
            is_gap = plain in " .()_/\\+=:*`~!#$%^&?−" or unicodedata.category(chr(code)) == "Pd"
            folded = " " if is_gap else ","
        self[code] = folded
        return folded


_FOLDING = _Folding()


def fold(text: str) -> str:
    """Keeps the length."""
    return text.translate(_FOLDING).replace(" " * (LONGEST_GAP + 1), "," * (LONGEST_GAP + 1))


def symbols_of(text: str) -> str:
    return fold(text).replace(" ", "")


def hash_symbols(identifiers: Sequence[str]) -> Hashes:
    padded = np.array(identifiers, f"S{WIDTH}").view(np.uint8).reshape(-1, WIDTH)
    return padded.astype(np.uint64) @ _FACTORS


class Symbols:
    """The hash of each stretch of an answer that could be an identifier."""

    def __init__(self, text: str) -> None:
        folded = fold(text)
        codes = np.frombuffer(folded.encode(), np.uint8)
        self.text = folded.replace(" ", "")
        self.places = np.flatnonzero(codes != ord(" "))  # of each symbol in the text
        padded = np.frombuffer(f"{self.text}{',' * WIDTH}".encode(), np.uint8)
        # [symbol, length - 1]
        self.hashes: Hashes = (padded[np.arange(len(self.text))[:, None] + _WINDOW] * _FACTORS).cumsum(axis=1)
        starts = [group.start() for group in _GROUP.finditer(folded)]
        for prefix in _PHONE_PREFIX.finditer(text):
            starts += range(prefix.start(prefix.lastindex or 0) + 1, prefix.end() + 1)
        self.starts = np.searchsorted(self.places, np.array(starts, np.intp))  # where a short one may begin

    def bounds(self, first: int, length: int) -> tuple[int, int]:
        return int(self.places[first]), int(self.places[first + length - 1]) + 1
