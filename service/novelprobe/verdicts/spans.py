"""Makes the spans that an audit reports: whole words, in order and apart."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from operator import attrgetter, itemgetter

from novelprobe.references.words import WORD, split_words
from novelprobe.verdicts.audit import Span


def merge_spans(found: list[Span], text: str) -> list[Span]:
    """Where a probe's span and a reference's overlap, the exact match is the span."""
    if not found:
        return []
    words = split_words(text).bounds
    whole = [_whole_words(span, text, words) for span in found]
    matches = _united(span for span in whole if span.source is not None)
    others = _united(span for span in whole if span.source is None)
    return sorted(
        [*matches, *(part for span in others for part in _outside(span, matches, text))],
        key=attrgetter("start"),
    )


def moved(span: Span, start: int, end: int) -> Span:
    return span.model_copy(update={"start": start, "end": end})


def _whole_words(span: Span, text: str, words: list[tuple[int, int]]) -> Span:
    def word_around(position: int) -> tuple[int, int]:
        before = bisect_left(words, position, key=itemgetter(0))
        return words[before - 1] if before and position < words[before - 1][1] else (position, position)

    start = span.end - len(text[span.start : span.end].lstrip())
    return moved(span, word_around(start)[0], word_around(span.end)[1])


def _united(spans: Iterable[Span]) -> list[Span]:
    united: list[Span] = []
    for span in sorted(spans, key=attrgetter("start")):
        if united and span.start < (last := united[-1]).end:
            united[-1] = moved(max(last, span, key=attrgetter("score")), last.start, max(last.end, span.end))
        else:
            united.append(span)
    return united


def _outside(span: Span, matches: list[Span], text: str) -> Iterator[Span]:
    """The parts of `span` that no match covers and that hold a word."""
    inside = [match for match in matches if match.start < span.end and match.end > span.start]
    edges = [span.start, *(edge for match in inside for edge in (match.start, match.end)), span.end]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        if not inside or WORD.search(text, start, end):
            yield moved(span, start, end)
