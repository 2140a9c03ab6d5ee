"""Tells which of an answer's tokens the probe could still put in a span, and which go with a span."""

import math
import re
from itertools import takewhile

from novelprobe.probes.manifest import Window, log_odds
from novelprobe.verdicts.audit import Span
from novelprobe.verdicts.watch import AnswerWatch

# A span begins with a token that scores at least this share of the mean that flags a window.
LEAST_SHARE = 0.25
MAX_GAP = 1  # in tokens: a line end or a number does not end a lead-in
SENTENCE_END = re.compile(r'[.!?\n"“”。！？]')
INTRODUCED = re.compile(r'(?::\s+|\n\n)["“]')  # what comes before such a quotation is the model's own


class Doubt:
    """A recitation's first and last tokens often score low, since the model is unsure of them.

    Their readings are raised all the same, so such tokens are held, and removed, with the span beside them.
    """

    def __init__(self, watch: AnswerWatch, window: Window) -> None:
        self._watch = watch
        mean = 1 / (1 + math.exp(min((window.intercept - log_odds(watch.threshold)) / window.slope, 50)))
        self._size, self._flagging_sum, self._floor = window.tokens, mean * window.tokens, mean * LEAST_SHARE
        self._scores: list[float] = []
        self._is_raised: list[bool] = []
        self._lead_ins = [0]  # where each token's begins, and the next token's
        self._last_raised = self._last_strong = -math.inf

    def add(self, reading: float, score: float) -> None:
        at = len(self._scores)
        self._scores.append(score)
        self._is_raised.append(reading >= self._floor)
        if self._is_raised[at]:
            self._last_raised = at
        elif at - self._last_raised > MAX_GAP:
            self._lead_ins.append(at + 1)
            return
        if score >= self._floor:
            self._last_strong = at
        self._lead_ins.append(self._lead_ins[at])

    def first_token(self) -> int:
        """The first that is in doubt."""
        count, oldest = len(self._scores), max(self._watch.scored_tokens - self._size + 1, 0)
        if self._last_strong < oldest:
            return self._lead_in(count)
        reach = next((start for start in range(oldest, count) if self._may_be_flagged(start)), count)
        return self._lead_in(
            next((at for at in range(reach, count) if self._scores[at] >= self._floor), count)
        )

    def widened(self, span: Span) -> tuple[int, int]:
        """Back over its lead-in, and on to the end of its sentence while the model is still recalling."""
        watch, text = self._watch, self._watch.text
        start = watch.start_of(self._lead_in(watch.token_at(span.start)))
        start = max([start, *(mark.end() for mark in INTRODUCED.finditer(text, start, span.start + 1))])
        after = watch.token_at(span.end - 1) + 1
        after += sum(takewhile(bool, self._is_raised[after : after + self._size]))
        end = max(span.end, watch.start_of(after)) if after < len(self._scores) else len(text)
        stop = SENTENCE_END.search(text, span.end - 1, end)
        return start, stop.end() if stop else end

    def _lead_in(self, token: int) -> int:
        """A token is read from the state before it, so nothing shows at a sentence's first word."""
        before = max((first := self._lead_ins[token]) - 1, 0)
        start = self._watch.token_starts[before]
        return before if not start or SENTENCE_END.match(self._watch.text, start - 1) else first

    def _may_be_flagged(self, start: int) -> bool:
        """Even if each token that the window still lacks scores 1."""
        known = self._scores[start : start + self._size]
        return sum(known) + self._size - len(known) >= self._flagging_sum
