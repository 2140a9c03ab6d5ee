"""Judges an answer as it grows, from its token scores and the references."""

import math

import numpy as np

from novelprobe.audit.verdict import Span
from novelprobe.probes.manifest import Window
from novelprobe.references.index import ReferenceIndex
from novelprobe.references.words import (
    RECITATION_WORDS,
    SUPPLIED_WORDS,
    WORD,
    Supplied,
    covered,
    stretches,
)

# A recitation's first tokens score low, so more is held back than the window that flags it.
HELD_WINDOWS = 2


def token_score(reading: float, logprob: float) -> float:
    """The probe tells that the model is recalling; the token's probability, that it recalls this very token.

    Without the second, an invented quotation scores like a real one.
    """
    return reading * math.exp(2 * logprob)


class AnswerWatch:
    """Looks only backwards, so a streamed answer and the same text judged whole get the same score."""

    def __init__(
        self,
        supplied: Supplied,
        window: Window | None,
        threshold: float,
        references: ReferenceIndex | None = None,
    ) -> None:
        self.text = ""
        self._supplied, self._window, self._references = supplied, window, references
        self._threshold = threshold
        self._token_starts: list[int] = []
        self.token_scores: list[float] = []
        self._word_starts: list[int] = []
        self._window_scores: list[float] = []
        self.score = 0.0

    def add(self, piece: str, score: float) -> None:
        self._token_starts.append(len(self.text))
        self.token_scores.append(0.0 if self._is_copying() else score)
        self.text += piece
        resume = self._word_starts.pop() if self._word_starts else self._token_starts[-1]
        self._word_starts += [word.start() for word in WORD.finditer(self.text, resume)]
        if window := self._window:
            self._window_scores.append(
                window.probability(sum(self.token_scores[-window.tokens :]) / window.tokens)
            )
            self.score = max(self.score, self._window_scores[-1])

    def is_flagged(self) -> bool:
        """Call after each token: only the newest words are looked up."""
        if self._window and self.score >= self._threshold:
            return True
        tail = self.text[self._start_of_last(RECITATION_WORDS + 2 * SUPPLIED_WORDS) :]
        return bool(self._references and self._references.find(tail, self._supplied))

    def cleared_length(self) -> int:
        """How much of the text can no longer become part of a flagged span."""
        cleared = len(self.text)
        if self._window:
            held = self._token_starts[-HELD_WINDOWS * self._window.tokens :]
            cleared = held[0] if held else 0
        return min(cleared, self._start_of_last(RECITATION_WORDS)) if self._references else cleared

    def spans(self) -> list[Span]:
        """In order and apart. Where the probe and a reference overlap, the exact match is the span."""
        matches = self._references.find(self.text, self._supplied) if self._references else []
        spans = [Span(start=each.start, end=each.end, score=1.0, source=each.source) for each in matches]
        spans += [span for found in self._probe_spans() for span in _outside(found, spans, self.text)]
        return sorted(spans, key=lambda span: span.start)

    def _probe_spans(self) -> list[Span]:
        if not self._window or not self._window_scores:
            return []
        windows, scores, size = (
            np.array(self._window_scores),
            np.array(self.token_scores),
            self._window.tokens,
        )
        # A window is recorded at its last token, so it covers the tokens before that.
        flagged = covered(windows >= self._threshold, size, len(scores))[size - 1 :]
        bounds = [*self._token_starts, len(self.text)]
        spans = []
        for first, last in stretches(flagged):
            strong = first + np.flatnonzero(scores[first:last] >= scores[first:last].mean() / 2)
            start, end = bounds[strong[0]], bounds[strong[-1] + 1]
            start = end - len(self.text[start:end].lstrip())
            spans.append(Span(start=start, end=end, score=float(windows[first:last].max()), source=None))
        return spans

    def _is_copying(self) -> bool:
        return self._supplied.is_repeated_in(self.text[self._start_of_last(SUPPLIED_WORDS + 1) :])

    def _start_of_last(self, words: int) -> int:
        return self._word_starts[-words] if len(self._word_starts) >= words else 0


def _outside(span: Span, matches: list[Span], text: str) -> list[Span]:
    """The parts of `span` that no match covers and that hold a word."""
    inside = [match for match in matches if match.start < span.end and match.end > span.start]
    edges = [span.start, *(edge for match in inside for edge in (match.start, match.end)), span.end]
    return [
        span.model_copy(update={"start": start, "end": end})
        for start, end in zip(edges[::2], edges[1::2], strict=True)
        if not inside or WORD.search(text, start, end)
    ]
