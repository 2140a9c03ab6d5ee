"""Makes the spans that an audit reports: whole words, in order and apart."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter, gt, itemgetter

from novelprobe.references.index import Match, ReferenceIndex
from novelprobe.references.supplied import Supplied
from novelprobe.references.words import WORD, split_words
from novelprobe.verdicts.audit import Span

MARGIN = 400  # characters: no tag that could split a span's first or last word is longer
LONGEST_WORD = 32
WORD_OR_NUMBER = re.compile(rf"(?:{WORD.pattern})['’]?|\d+")


def matches_in(index: ReferenceIndex, text: str, start: int, end: int, supplied: Supplied) -> list[Span]:
    return _as_spans(index.find(text[start:end], supplied), start)


def records_in(index: ReferenceIndex, text: str, start: int, supplied: Supplied) -> list[Span]:
    return _as_spans(index.find_records(text[start:], supplied), start)


def overlaps(span: Span, others: Iterable[Span]) -> bool:
    return any(other.start < span.end and other.end > span.start for other in others)


def merge_spans(found: list[Span], text: str) -> list[Span]:
    """Where a probe's span and a reference's overlap, the exact match is the span."""
    if not found:
        return []
    offset = max(min(span.start for span in found) - MARGIN, 0)
    bounds = split_words(text[offset : max(span.end for span in found) + MARGIN]).bounds
    words = [(offset + start, offset + end) for start, end in bounds]
    whole = [_whole_words(span, text, words) for span in found]
    matches = _united(span for span in whole if span.source is not None)
    others = _united(span for span in whole if span.source is None)
    return sorted(
        [*matches, *(part for span in others for part in outside(span, matches, text))],
        key=attrgetter("start"),
    )


def moved(span: Span, start: int, end: int) -> Span:
    return span.model_copy(update={"start": start, "end": end})


def outside(span: Span, others: list[Span], text: str) -> Iterator[Span]:
    """The parts of `span` that hold a word or a number, and that `others`, in order, do not cover."""
    inside = [other for other in others if other.start < span.end and other.end > span.start]
    edges = [span.start, *(edge for other in inside for edge in (other.start, other.end)), span.end]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        if not inside or WORD_OR_NUMBER.search(text, start, end):
            yield moved(span, start, end)


def joined(spans: list[Span], text: str) -> list[Span]:
    """Spans with no word between them become one."""
    return _united(spans, lambda end, start: not WORD.search(text, end, start))


def trimmed(span: Span, text: str) -> list[Span]:
    """From its first word or number to its last, so that quotation marks and line ends stay. Or nothing."""
    kept = [at for at in range(span.start, span.end) if _is_in_word(text[at])]
    return [moved(span, kept[0], kept[-1] + 1)] if kept else []


def start_of_word(text: str, position: int) -> int:
    """Steps back over a word or number that what stands at `position`, or comes later, may go on with."""
    if not text[position : position + 1].isspace():
        for word in WORD_OR_NUMBER.finditer(text, max(position - LONGEST_WORD, 0), position):
            if word.end() == position:
                return word.start()
    return position


def _as_spans(matches: list[Match], shift: int) -> list[Span]:
    return [
        Span(start=shift + each.start, end=shift + each.end, score=1.0, source=each.source)
        for each in matches
    ]


def _is_in_word(character: str) -> bool:
    return character == "\\" or unicodedata.category(character)[0] in "LMN"


def _whole_words(span: Span, text: str, words: list[tuple[int, int]]) -> Span:
    def word_around(position: int) -> tuple[int, int]:
        before = bisect_left(words, position, key=itemgetter(0))
        return words[before - 1] if before and position < words[before - 1][1] else (position, position)

    start = span.end - len(text[span.start : span.end].lstrip())
    return moved(span, word_around(start)[0], word_around(span.end)[1])


def _united(spans: Iterable[Span], touches: Callable[[int, int], bool] = gt) -> list[Span]:
    """`touches` takes the end of one span and the start of the next."""
    united: list[Span] = []
    for span in sorted(spans, key=attrgetter("start")):
        if united and touches((last := united[-1]).end, span.start):
            graver = max(last, span, key=lambda each: (not each.allowed, each.score))
            united[-1] = moved(graver, last.start, max(last.end, span.end))
        else:
            united.append(span)
    return united
