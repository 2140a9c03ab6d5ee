"""Turns the scores of a window's tokens into passages."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from novelprobe.references.words import covered, stretches
from novelprobe.scan.predictors import Scores
from novelprobe.scan.results import Passage, SetAside, Stretch
from novelprobe.training.predictable import Word, is_enough

SPAN_TOKENS = 50
# What greedy decoding would miss still counts if a sample gives it this often.
SPAN_PROBABILITY, SECRET_PROBABILITY = 1e-4, 1e-2
BASE_SHARE = 0.8


def find_passages(offset: int, text: str, words: list[Word], scores: Scores) -> Iterator[Passage | SetAside]:
    """Runs of the model's top choices, then spans that only sampling would give. `offset` is the window's."""
    edges = scores.edges.tolist()
    totals = np.cumsum(np.pad(scores.logprobs, (1, 0)), dtype=float)
    taken = np.zeros(len(scores.logprobs), bool)
    sampled = (
        span for span in _likely_spans(totals, edges, words) if not scores.top_choices[slice(*span)].all()
    )
    for first, stop in (*stretches(scores.top_choices), *sampled):
        inside = _between(words, edges[first], edges[stop])
        if not is_enough(inside):
            continue
        new = [word for word in inside if not word.reason]
        if is_enough(new) and not taken[first:stop].any():
            taken[first:stop] = True
            first, stop = _tokens_of(edges, new[0].start, new[-1].end)
            start, end, opening_stop = edges[first], edges[stop], min(stop, first + SPAN_TOKENS)
            yield Passage(
                start=offset + start,
                end=offset + end,
                text=text[start:end],
                prompt=text[:start],
                opening=text[start : edges[opening_stop]],
                opening_tokens=opening_stop - first,
                probability=float(np.exp(totals[opening_stop] - totals[first])),
                greedy=bool(scores.top_choices[first:stop].all()),
            )
        elif not is_enough(new) and scores.top_choices[first:stop].all():
            ((reason, _),) = Counter(word.reason for word in inside if word.reason).most_common(1)
            start, end = inside[0].start, inside[-1].end
            yield SetAside(start=offset + start, end=offset + end, text=text[start:end], reason=reason)


def is_known(passage: Passage, words: list[Word], scores: Scores) -> bool:
    """Whether the base model, whose `scores` these are, gets nearly all of the passage right as well."""
    new = [word for word in words if word.start >= len(passage.prompt) and not word.reason]
    edges = scores.edges.tolist()
    missed = [
        word for word in new if not scores.top_choices[slice(*_tokens_of(edges, word.start, word.end))].all()
    ]
    return len(missed) <= (1 - BASE_SHARE) * len(new) and not is_enough(missed)


def merged[AnyStretch: Stretch](found: Iterable[AnyStretch]) -> list[AnyStretch]:
    """Joins what overlapping windows found twice."""
    kept: list[AnyStretch] = []
    for each in sorted(found, key=attrgetter("start")):
        if not kept or each.start >= (last := kept[-1]).end:
            kept.append(each)
        elif each.end > last.end:
            text = last.text + each.text[last.end - each.start :]
            kept[-1] = last.model_copy(update={"end": each.end, "text": text})
    return kept


def _likely_spans(
    totals: NDArray[np.float64], edges: list[int], words: list[Word]
) -> Iterator[tuple[int, int]]:
    """`totals` are the running sums of the log-probabilities."""
    is_likely = totals[SPAN_TOKENS:] - totals[:-SPAN_TOKENS] >= np.log(SPAN_PROBABILITY)
    yield from stretches(covered(is_likely, SPAN_TOKENS, len(totals) - 1))
    for first, stop in (_tokens_of(edges, word.start, word.end) for word in words if is_enough([word])):
        if totals[stop] - totals[first] >= np.log(SECRET_PROBABILITY):
            yield first, stop


def _tokens_of(edges: list[int], start: int, end: int) -> tuple[int, int]:
    return bisect_right(edges, start) - 1, bisect_left(edges, end)


def _between(words: list[Word], start: int, end: int) -> list[Word]:
    first = bisect_left(words, start, key=attrgetter("start"))
    return words[first : bisect_right(words, end, key=attrgetter("end"))]
