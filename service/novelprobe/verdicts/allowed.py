"""Keeps the works that may be recited apart from whatever else an answer recites."""

from collections.abc import Iterator, Sequence

from novelprobe.references.index import ReferenceIndex
from novelprobe.references.supplied import Supplied
from novelprobe.references.words import RECITATION_WORDS, word_hashes
from novelprobe.verdicts.audit import Span
from novelprobe.verdicts.spans import matches_in, outside

NOTHING_SUPPLIED = Supplied("")
# Whether a word is allowed is known this many words later: a heading, a whole run, and an unfinished word.
UNDECIDED_WORDS = 2 * RECITATION_WORDS + 1


def find_allowed(
    indexes: Sequence[ReferenceIndex], text: str, start: int, supplied: Supplied = NOTHING_SUPPLIED
) -> list[Span]:
    return [
        span.model_copy(update={"allowed": True})
        for index in indexes
        for span in matches_in(index, text, start, len(text), supplied)
    ]


def all_allowed(spans: list[Span]) -> bool:
    return bool(spans) and all(span.allowed for span in spans)


def not_allowed(span: Span, allowed: list[Span], text: str) -> Iterator[Span]:
    """The parts of a probe's span that are no part of an allowed work.

    A few words that lead into one are its heading, or a name that was filled in. What follows one is not.
    """
    for part in outside(span, allowed, text):
        following = next((each.start for each in allowed if each.start >= part.end), None)
        if following is None or len(word_hashes(text[part.start : following])) >= RECITATION_WORDS:
            yield part
