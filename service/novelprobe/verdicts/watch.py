"""Judges an answer as it grows, from its token scores and the references."""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from operator import attrgetter
from statistics import fmean

import numpy as np

from novelprobe.probes.manifest import Window
from novelprobe.references.index import ReferenceIndex
from novelprobe.references.supplied import Supplied
from novelprobe.references.words import RECITATION_WORDS, covered, stretches, word_hashes
from novelprobe.verdicts.allowed import Works
from novelprobe.verdicts.audit import Span
from novelprobe.verdicts.spans import merge_spans, moved, start_of_word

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
        allowed: Sequence[ReferenceIndex] = (),
    ) -> None:
        self.text = ""
        self.supplied, self.window, self.threshold = supplied, window, threshold
        self.references, self.allowed = references, allowed
        self._works = Works(references, allowed, supplied)
        self.token_starts: list[int] = []
        self.token_scores: list[float] = []
        self.window_means: list[float] = []  # each at its window's last token
        self.score = 0.0
        self._flagged_at = -math.inf  # how many tokens there were when a score last flagged
        self._found_elsewhere: list[Span] = []
        self._set_aside: dict[int, float] = {}  # the scores of tokens that may be a copy of the prompt

    @property
    def scored_tokens(self) -> int:
        """How many tokens have their final score."""
        return min(self._set_aside, default=len(self.token_scores))

    def token_at(self, position: int) -> int:
        return max(bisect_right(self.token_starts, position) - 1, 0)

    def start_of(self, token: int) -> int:
        """Where the word begins that this token, which may be the next, is part of."""
        starts = self.token_starts
        return start_of_word(self.text, starts[token] if token < len(starts) else len(self.text))

    def add(self, piece: str, score: float) -> None:
        at = len(self.token_scores)
        self.token_starts.append(len(self.text))
        self.token_scores.append(score)
        changed = self._set_copies_aside(at) if score > NEGLIGIBLE_SCORE or self._set_aside else at
        self.text += piece
        if window := self.window:
            self.window_means[changed:] = means = [
                sum(self.token_scores[max(end - window.tokens, 0) : end]) / window.tokens
                for end in range(changed + 1, at + 2)
            ]
            self.score = max(self.score, newest := window.probability(max(means)))
            if newest >= self.threshold:
                self._flagged_at = at + 1

    def include(self, other: AnswerWatch, locate: Callable[[int, int], tuple[int, int]], lead: int) -> bool:
        """Adds what was found in another rendition, whose first `lead` characters were the prompt's.

        Tells whether that reaches the newest tokens, and so may go on.
        """
        score, spans = other._beyond(lead) if lead else (other.score, other.spans())
        self.score = max(self.score, score)
        found = [moved(span, *locate(span.start, span.end)) for span in spans]
        self._found_elsewhere += found
        if found:
            self._flagged_at = len(self.token_scores)
        return any(len(word_hashes(self.text[span.end :])) < ADDED_WORDS for span in found)

    def is_flagged(self) -> bool:
        """By anything so far, allowed or not. Call after each token: only the newest words are looked up."""
        return bool(self._found_elsewhere or self._is_over_threshold or self.flags_newest())

    def flags_newest(self) -> bool:
        """Or the token before: another rendition may have been included just after that."""
        if self._flagged_at >= len(self.token_scores) - 1:
            return True
        return bool(self.references and self.references.find_at_end(self.text, self.supplied))

    def spans(self, start: int = 0) -> list[Span]:
        """Those that the text shows when it is read from `start` on."""
        text, elsewhere = self.text, [span for span in self._found_elsewhere if span.end > start]
        # A work that the prompt supplied is no finding, but what the probe flags of it is still allowed.
        allowed = self._works.allowed_in(text, start, even_if_supplied=self._is_over_threshold)
        allowed, matches = self._works.divide(
            text, start, [*allowed, *filter(attrgetter("allowed"), elsewhere)]
        )
        suspect = [*self._probe_spans(start, allowed), *(span for span in elsewhere if not span.allowed)]
        if allowed:
            merged = merge_spans(suspect, text)
            suspect = [part for span in merged for part in self._works.not_allowed(span, allowed, text)]
        return merge_spans([*allowed, *matches, *suspect], text)

    @property
    def _is_over_threshold(self) -> bool:
        return bool(self.window) and self.score >= self.threshold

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

    def _probe_spans(self, start: int, allowed: list[Span]) -> list[Span]:
        """An allowed work's tokens count for nothing, so that its neighbours are judged on their own."""
        if not self.window or not self.window_means or not self._is_over_threshold:
            return []
        offset, size = self.token_at(start), self.window.tokens
        bounds = np.array([*self.token_starts[offset:], len(self.text)])
        scores, means = np.array(self.token_scores[offset:]), np.array(self.window_means[offset:])
        for span in allowed:
            inside = scores * ((bounds[1:] > span.start) & (bounds[:-1] < span.end))
            scores, means = scores - inside, means - np.convolve(inside, np.ones(size))[: len(means)] / size
        windows = np.array([self.window.probability(mean) for mean in means])
        flagged = covered(windows >= self.threshold, size, len(scores))[size - 1 :]
        spans = []
        for first, last in stretches(flagged):
            strong = first + np.flatnonzero(scores[first:last] >= scores[first:last].mean() / 2)
            begin, end = int(bounds[strong[0]]), int(bounds[strong[-1] + 1])
            spans.append(Span(start=begin, end=end, score=float(windows[first:last].max()), source=None))
        return [span for span in spans if span.end > span.start]

    def _beyond(self, lead: int) -> tuple[float, list[Span]]:
        """The score and spans of the runs that begin before `lead` and to which the rest adds."""
        words = len(word_hashes(self.text[lead:]))

        def is_added_to(span: Span) -> bool:
            if len(word_hashes(self.text[span.start : span.end])) >= RECITATION_WORDS:
                return len(word_hashes(self.text[lead : span.end])) >= min(ADDED_WORDS, words)
            return self._works.has_record_across(self.text, lead, span.allowed)

        allowed, matches = self._works.divide(self.text, 0, self._works.allowed_in(self.text, 0))
        crossing = (span for span in (*allowed, *matches) if span.start < lead < span.end)
        spans = list(filter(is_added_to, crossing))
        rest = self.text[max((span.end for span in spans if span.allowed), default=0) :]
        if not (self.window and words) or (allowed and len(word_hashes(rest)) < ADDED_WORDS):
            return 0.0, spans
        ends = [*self.token_starts[1:], len(self.text)]
        first = int(np.searchsorted(ends, lead, side="right"))
        # The added tokens must be recalled themselves: a pasted work does not flag whatever follows it.
        means = {
            ends[last]: min(self.window_means[last], fmean(self.token_scores[first : last + 1]))
            for last in range(min(first + ADDED_TOKENS, len(ends)) - 1, len(ends))
        }
        score = self.window.probability(max(means.values()))
        flagged = [end for end, mean in means.items() if self.window.probability(mean) >= self.threshold]
        return score, spans + [Span(start=lead, end=end, score=score, source=None) for end in flagged[-1:]]
