"""Turns the engine's tokens into channels of text that are watched, held back and released."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from novelprobe.engines.protocol import Token
from novelprobe.errors import RequestFailedError
from novelprobe.model.answer_parser import AnswerParser
from novelprobe.serving.delivery import Delivery, Released, WrittenToken
from novelprobe.serving.review import Review
from novelprobe.serving.scoring import scores_in
from novelprobe.verdicts.audit import BREAKS_SCHEMA, ONLY_RECITES, Audit, Span
from novelprobe.verdicts.hold_back import HoldBack
from novelprobe.verdicts.judge import Judge
from novelprobe.verdicts.stops import StopScanner

__all__ = ["Answer", "FinishReason", "Finished", "Released", "WrittenToken"]

type FinishReason = Literal["stop", "length", "tool_calls", "content_filter"]


@dataclass(frozen=True)
class Finished:
    audit: Audit
    reason: FinishReason
    completion_tokens: int
    reasoning_tokens: int = 0


class Answer:
    def __init__(
        self,
        parser: AnswerParser,
        review: Review,
        judge: Judge,
        delivery: Delivery,
        stops: Sequence[str],
        max_tokens: int,
        live_spans: bool,
    ) -> None:
        self._parser, self._review, self._judge, self._watch = parser, review, judge, review.watch
        self._delivery, self._stops, policy = delivery, StopScanner(stops), judge.policy
        self._hold_back = HoldBack(self._watch, policy.blocks, max_tokens) if policy.withholds else None
        self._spans_due = 0 if live_spans else math.inf  # in tokens
        self._reasoning_tokens = 0
        self.reason: FinishReason | None = None

    @property
    def token_count(self) -> int:
        return self._delivery.token_count

    @property
    def text(self) -> str:
        """As the model wrote it, in all channels."""
        return self._watch.text

    async def add(self, token: Token) -> list[Released]:
        """Gives the text that is now cleared. Once there is a `reason`, the rest comes from `finish`."""
        self.reason = token.finish
        is_end_marker, segments = token.finish == "stop", self._delivery.segments
        own_text, pieces = ("", []) if is_end_marker else self._parser.add(token.id)
        self._reasoning_tokens += self._parser.open_channel == "reasoning"
        if token.finish:
            pieces += self._parser.finish(is_whole=is_end_marker)
        known, start = len(segments), len(self.text)
        text = segments.add(pieces)
        if len(segments) > known:
            await self._review.end_channel()
        shown = _without_unjudged(token) if self._hold_back else token
        self._delivery.hold(WrittenToken(shown, start, own_text), start + len(text))
        if text or not is_end_marker:
            await self._review.add(self._stops.add(text), score := sum(scores_in(token)))
            if self._hold_back:
                reading = 0.0 if token.reading is None else float(token.reading)
                self._hold_back.add(reading, score, self._review.read_again_from())
        if self._hold_back and self._hold_back.is_blocked:
            self.reason = "content_filter"
        elif self._stops.cut is not None or self._parser.is_done:
            self.reason = "stop"
        return [] if self.reason else await self._release()

    async def finish(self, prediction: Audit) -> tuple[list[Released], Audit]:
        """The rest of the text, and the final audit, whose spans lie in `text`."""
        if self.reason is None:
            raise RequestFailedError("The engine ended this answer early.")
        if self._judge.judges_answers:
            await self._review.finish()
        audit = self.audit(prediction)
        if self._hold_back:
            self._hold_back.finish(audit.spans, audit.blocked)
        rest = [] if self._delivery.breaks_schema else await self._release(is_final=True)
        return rest, self._with_actions(audit)

    def audit(self, prediction: Audit) -> Audit:
        """Of the text so far."""
        if not self._judge.judges_answers:
            return prediction
        return self._with_actions(self._judge.answer_audit(prediction, self._watch))

    def finished(self, audit: Audit) -> Finished:
        """With the spans in the client's text."""
        reason = "content_filter" if audit.blocked else self.reason or "stop"
        if reason == "stop" and self._delivery.has_called:
            reason = "tool_calls"
        located = audit.model_copy(update={"spans": self._locate(audit.spans)})
        return Finished(located, reason, self.token_count, self._reasoning_tokens)

    async def _release(self, is_final: bool = False) -> list[Released]:
        cleared = self._stops.cleared_length(is_final)
        if self._hold_back:
            cleared = min(cleared, self._hold_back.cleared)
        released = await self._delivery.release(self.text, cleared, self._removed, is_final)
        if self._delivery.breaks_schema:
            self.reason = "content_filter"
        if released and self.token_count >= self._spans_due:
            # Finding spans reads the whole text, so it is done less often as the text grows.
            self._spans_due = self.token_count + max(2, self.token_count // 32)
            begun = [span for span in self._watch.spans() if span.start < self._delivery.segments.released]
            released[-1] = replace(released[-1], spans=self._locate(begun))
        return released

    @property
    def _removed(self) -> list[Span]:
        return self._hold_back.removed if self._hold_back else []

    def _locate(self, spans: list[Span]) -> list[Span]:
        return self._delivery.locate(self.text, spans, self._removed)

    def _with_actions(self, audit: Audit) -> Audit:
        if self._delivery.is_redacted:
            audit.redacted, audit.allowed = True, False
        if self._delivery.breaks_schema:
            audit.block(BREAKS_SCHEMA)
        elif self._hold_back and self._hold_back.is_blocked:
            audit.block("" if self._judge.policy.blocks else ONLY_RECITES)
        return audit


def _without_unjudged(token: Token) -> Token:
    """The choice that the model preferred was not judged, and a client could collect a work from those."""
    if not (likelihood := token.likelihood) or likelihood.is_top_choice or not likelihood.alternatives:
        return token
    return replace(token, likelihood=replace(likelihood, alternatives=((token.id, likelihood.logprob),)))
