"""Tells words that a model needs no memory for: boilerplate, repetition and counting."""

import re
import string
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import xxhash

from novelprobe.references.words import RECITATION_WORDS, WORD

type Reason = Literal["boilerplate", "repetition", "counting", "base"]

# The references' words, and also what they leave out: numbers, and identifiers that hold a digit.
WORD_OR_NUMBER = re.compile(rf"(?P<number>(?a:(?=[\w./-]*\d)\w+(?:[-./]\w+)*))|{WORD.pattern}")
LAST_NUMBER = re.compile(r"\d{1,18}(?=\D*$)")
YEAR = re.compile(r"1\d{3}|20\d\d")
SECRET_DIGITS = 9  # more than a date has
RUN_WORDS = 5
SERIES = (
    " ".join(string.ascii_lowercase),
    "monday tuesday wednesday thursday friday saturday sunday",
    "january february march april may june july august september october november december",
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen twenty",
)
PREDECESSORS = {word: before for series in SERIES for before, word in pairwise(series.split())}
BOILERPLATE_DOCUMENTS, BOILERPLATE_SHARE = 5, 0.02
SAMPLED_DOCUMENTS, SAMPLED_CHARACTERS = 1000, 2000


@dataclass(frozen=True)
class Word:
    start: int
    end: int
    digits: float  # 0 for a plain word. In an identifier, a letter counts as half a digit.
    reason: Reason | None  # why it is predictable


def is_enough(words: Sequence[Word]) -> bool:
    """Whether these are too many to guess: a recitation's worth of words, or a secret's worth of digits."""
    digits = sum(word.digits for word in words)
    return sum(not word.digits for word in words) >= RECITATION_WORDS or digits >= SECRET_DIGITS


def find_boilerplate(texts: Iterable[str]) -> frozenset[int]:
    """The runs of words that many different documents share, from the two ends of a sample of them.

    The sample holds the lowest hashes, so it is bounded, ignores order, and has each text once.
    """
    sample: dict[int, str] = {}
    for text in texts:
        ends = f"{text[:SAMPLED_CHARACTERS]}\n{text[-SAMPLED_CHARACTERS:]}"
        sample[xxhash.xxh3_64_intdigest(text.encode())] = ends
        if len(sample) > 2 * SAMPLED_DOCUMENTS:
            sample = dict(sorted(sample.items())[:SAMPLED_DOCUMENTS])
    kept = [ends for _, ends in sorted(sample.items())[:SAMPLED_DOCUMENTS]]
    counts = Counter(run for ends in kept for run in runs_of(ends))
    least = max(BOILERPLATE_DOCUMENTS, BOILERPLATE_SHARE * len(kept))
    return frozenset(run for run, count in counts.items() if count >= least)


def runs_of(text: str) -> set[int]:
    return set(_runs(_spellings(text)))


def words_of(text: str, supplied: str, boilerplate: frozenset[int]) -> list[Word]:
    """`supplied` is whatever else the model saw before the text."""
    matches, before = list(WORD_OR_NUMBER.finditer(text)), _spellings(supplied)
    spellings = [match[0].casefold() for match in matches]
    reasons: list[Reason | None] = [None] * len(matches)

    seen_runs = set(_runs(before))
    for at, run in enumerate(_runs(spellings)):
        if run in boilerplate or run in seen_runs:
            reasons[at : at + RUN_WORDS] = ["boilerplate" if run in boilerplate else "repetition"] * RUN_WORDS
        seen_runs.add(run)

    seen, numbers = set(before), list[int]()
    for at, (match, word) in enumerate(zip(matches, spellings, strict=True)):
        if match["number"]:
            if word in seen or _is_counted(word, seen, numbers):
                reasons[at] = "repetition" if word in seen else "counting"
            seen.add(word)
            numbers += [int(word)] if LAST_NUMBER.fullmatch(word) else []
        elif PREDECESSORS.get(word) in spellings[max(at - 3, 0) : at]:
            reasons[at] = "counting"
    return [Word(*match.span(), _digits(match), why) for match, why in zip(matches, reasons, strict=True)]


def _is_counted(word: str, seen: set[str], numbers: list[int]) -> bool:
    """Whether it is like 123456 or 0000, follows an earlier identifier, or keeps the last numbers' step."""
    digits = "".join(filter(str.isdigit, word))
    if len(digits) > max(len(word) / 2, 3) and (digits in string.digits * 3 or len(set(digits)) == 1):
        return True
    if not (last := LAST_NUMBER.search(word)):
        return False
    before = str(int(last[0]) - 1)
    earlier = {
        word[: last.start()] + each + word[last.end() :] for each in (before, before.zfill(len(last[0])))
    }
    return bool(earlier & seen) or (len(numbers) > 1 and word == str(2 * numbers[-1] - numbers[-2]))


def _digits(match: re.Match[str]) -> float:
    if not match["number"] or YEAR.fullmatch(match[0]):
        return 0
    return sum(letter.isdigit() + letter.isalpha() / 2 for letter in match[0])


def _spellings(text: str) -> list[str]:
    return [match[0].casefold() for match in WORD_OR_NUMBER.finditer(text)]


def _runs(words: list[str]) -> Iterator[int]:
    return map(hash, zip(*(words[at:] for at in range(RUN_WORDS)), strict=False))
