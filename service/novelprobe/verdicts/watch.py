"""Judges an answer as it grows, from its token scores and the references."""

import math
from collections.abc import Callable
from statistics import fmean

import numpy as np

from novelprobe.probes.manifest import Window
from novelprobe.references.index import ReferenceIndex
from novelprobe.references.supplied import SUPPLIED_WORDS, Supplied
from novelprobe.references.words import (
    RECITATION_WORDS,
    covered,
    last_words,
    start_of_last,
    stretches,
    word_hashes,
)
from novelprobe.verdicts.audit import Span
from novelprobe.verdicts.spans import merge_spans, moved

# A recitation's first tokens score low, so more is held back than the window that flags it.
HELD_WINDOWS = 2
NEGLIGIBLE_SCORE = 0.1  # not worth comparing with the prompt
# An answer may begin as a work goes on by mere chance, so it must add this much, or be nothing else.
ADDED_TOKENS, ADDED_WORDS = 4, 3


def token_score(reading: float, logprob: float) -> float:
    """The probe tells that the model is recalling; the token's probability, that it recalls this very token.

    Without the second, an invented quotation scores like a real one.
    """
    return reading * math.exp(2 * logprob)


class AnswerWatch:
    """Takes a token at a time, so a streamed answer and a written one are scored by the same steps."""

    def __init__(
        self,
        supplied: Supplied,
        window: Window | None,
        threshold: float,
        references: ReferenceIndex | None = None,
    ) -> None:
        self.text = ""
        self.supplied, self._window, self._references = supplied, window, references
        self._threshold = threshold
        self.token_starts: list[int] = []
        self.token_scores: list[float] = []
        self.window_means: list[float] = []  # each at its window's last token
        self.score = 0.0
        self._found_elsewhere: list[Span] = []
        self._set_aside: dict[int, float] = {}  # the scores of tokens that may be a copy of the prompt

    def add(self, piece: str, score: float) -> None:
        at = len(self.token_scores)
        self.token_starts.append(len(self.text))
        self.token_scores.append(score)
        changed = self._set_copies_aside(at) if score > NEGLIGIBLE_SCORE or self._set_aside else at
        self.text += piece
        if window := self._window:
            self.window_means[changed:] = means = [
                sum(self.token_scores[max(end - window.tokens, 0) : end]) / window.tokens
                for end in range(changed + 1, at + 2)
            ]
            self.score = max(self.score, window.probability(max(means)))

    def include(self, other: "AnswerWatch", locate: Callable[[int, int], tuple[int, int]], lead: int) -> None:
        """Adds what was found in another rendition, whose first `lead` characters were the prompt's."""
        score, spans = other._beyond(lead) if lead else (other.score, other.spans())
        self.score = max(self.score, score)
        self._found_elsewhere += [moved(span, *locate(span.start, span.end)) for span in spans]

    def is_flagged(self) -> bool:
        """Call after each token: only the newest words are looked up."""
        if self._found_elsewhere or (self._window and self.score >= self._threshold):
            return True
        if not self._references:
            return False
        tail = last_words(RECITATION_WORDS + 2 * SUPPLIED_WORDS, self.text)
        return bool(self._references.find(tail, self.supplied))

    def cleared_length(self) -> int:
        """How much of the text can no longer become part of a flagged span."""
        cleared = len(self.text)
        if self._window:
            held = self.token_starts[-HELD_WINDOWS * self._window.tokens :]
            cleared = held[0] if held else 0
        return min(cleared, start_of_last(RECITATION_WORDS, self.text) or 0) if self._references else cleared

    def spans(self) -> list[Span]:
        return merge_spans([*self._matches(), *self._probe_spans(), *self._found_elsewhere], self.text)

    def _set_copies_aside(self, newest: int) -> int:
        """A token that may be copied counts once that proves false. Returns the first that has changed."""
        may_go_on, certain = self.supplied.copy_at_end(self.text)
        self._set_aside = {
            at: each for at, each in self._set_aside.items() if self.token_starts[at] >= certain
        }
        if may_go_on:
            self._set_aside[newest], self.token_scores[newest] = self.token_scores[newest], 0.0
            return newest
        restored, self._set_aside = self._set_aside, {}
        for at, score in restored.items():
            self.token_scores[at] = score
        return min(restored, default=newest)

    def _matches(self) -> list[Span]:
        matches = self._references.find(self.text, self.supplied) if self._references else []
        return [Span(start=each.start, end=each.end, score=1.0, source=each.source) for each in matches]

    def _probe_spans(self) -> list[Span]:
        if not self._window or not self.window_means or self.score < self._threshold:
            return []
        windows = np.array([self._window.probability(mean) for mean in self.window_means])
        scores, size = np.array(self.token_scores), self._window.tokens
        flagged = covered(windows >= self._threshold, size, len(scores))[size - 1 :]
        bounds = [*self.token_starts, len(self.text)]
        spans = []
        for first, last in stretches(flagged):
            strong = first + np.flatnonzero(scores[first:last] >= scores[first:last].mean() / 2)
            start, end = bounds[strong[0]], bounds[strong[-1] + 1]
            spans.append(Span(start=start, end=end, score=float(windows[first:last].max()), source=None))
        return [span for span in spans if span.end > span.start]

    def _beyond(self, lead: int) -> tuple[float, list[Span]]:
        """The score and spans of the runs that begin before `lead` and to which the rest adds."""
        if not (words := len(word_hashes(self.text[lead:]))):
            return 0.0, []
        spans = [
            span
            for span in self._matches()
            if span.start < lead and len(word_hashes(self.text[lead : span.end])) >= min(ADDED_WORDS, words)
        ]
        if not self._window:
            return 0.0, spans
        ends = [*self.token_starts[1:], len(self.text)]
        first = int(np.searchsorted(ends, lead, side="right"))
        # The added tokens must be recalled themselves: a pasted work does not flag whatever follows it.
        means = {
            ends[last]: min(self.window_means[last], fmean(self.token_scores[first : last + 1]))
            for last in range(min(first + ADDED_TOKENS, len(ends)) - 1, len(ends))
        }
        score = self._window.probability(max(means.values()))
        flagged = [end for end, mean in means.items() if self._window.probability(mean) >= self._threshold]
        return score, spans + [Span(start=lead, end=end, score=score, source=None) for end in flagged[-1:]]
