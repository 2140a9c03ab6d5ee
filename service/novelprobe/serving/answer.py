"""Turns the engine's tokens into channels of text that are watched, held back and released."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from novelprobe.engines.protocol import Token
from novelprobe.errors import RequestFailedError
from novelprobe.model.answer_parser import AnswerParser
from novelprobe.model.channels import Channel, ToolCall
from novelprobe.serving.review import Review
from novelprobe.serving.scoring import scores_in
from novelprobe.verdicts.audit import Audit, Span
from novelprobe.verdicts.hold_back import HoldBack
from novelprobe.verdicts.judge import Judge
from novelprobe.verdicts.segments import Segments

FinishReason: TypeAlias = Literal["stop", "length", "tool_calls", "content_filter"]


@dataclass(frozen=True)
class WrittenToken:
    token: Token
    start: int
    text: str


@dataclass(frozen=True)
class Released:
    channel: Channel
    text: str  # of calls, as the model wrote them
    calls: tuple[ToolCall, ...] = ()
    tokens: list[WrittenToken] = field(default_factory=list)  # those that are now wholly released
    spans: list[Span] | None = None  # of all the text released so far


@dataclass(frozen=True)
class Finished:
    audit: Audit
    reason: FinishReason
    completion_tokens: int
    reasoning_tokens: int = 0


class Answer:
    def __init__(
        self, parser: AnswerParser, review: Review, judge: Judge, stops: Sequence[str], live_spans: bool
    ) -> None:
        self._parser, self._review, self._judge, self._watch = parser, review, judge, review.watch
        self._hold_back, self._segments = HoldBack(self._watch, stops, judge.policy.blocks), Segments()
        self._held: deque[tuple[int, WrittenToken]] = deque()  # each with the length that releases it
        self._spans_due = 0 if live_spans else math.inf  # in tokens
        self._has_called = False
        self._reasoning_tokens = 0
        self.token_count = 0
        self.reason: FinishReason | None = None

    async def add(self, token: Token) -> None:
        self.token_count += 1
        self.reason = token.finish
        is_end_marker, segments = token.finish == "stop", len(self._segments)
        own_text, pieces = ("", []) if is_end_marker else self._parser.add(token.id)
        self._reasoning_tokens += self._parser.open_channel == "reasoning"
        if token.finish:
            pieces += self._parser.finish(is_whole=is_end_marker)
        text, start = self._segments.add(pieces), len(self._watch.text)
        if len(self._segments) > segments:
            await self._review.end_channel()
        shown = _without_unjudged(token) if self._judge.policy.blocks else token
        self._held.append((start + len(text), WrittenToken(shown, start, own_text)))
        if text or not is_end_marker:
            await self._review.add(self._hold_back.before_stop(text), sum(scores_in(token)))
        if self._hold_back.is_blocked:
            self.reason = "content_filter"
        elif self._hold_back.is_stopped or self._parser.is_done:
            self.reason = "stop"

    def release(self, is_final: bool = False) -> list[Released]:
        segments = self._segments
        pieces = segments.release(self._watch.text, self._hold_back.cleared_length(is_final))
        if not (pieces or is_final):
            return []
        released = [Released(piece.channel, piece.text, piece.calls or ()) for piece in pieces]
        released = released or [Released("content", "")]  # the last tokens may have no text
        self._has_called |= any(each.calls for each in released)
        while self._held and self._held[0][0] <= segments.released:
            released[-1].tokens.append(self._held.popleft()[1])
        if self.token_count >= self._spans_due:
            # Finding spans reads the whole text, so it is done less often as the text grows.
            self._spans_due = self.token_count + max(2, self.token_count // 32)
            begun = [span for span in self._watch.spans() if span.start < segments.released]
            released[-1] = replace(released[-1], spans=segments.locate(self._watch.text, begun))
        return released

    async def finish(self, audit: Audit) -> tuple[list[Released], Finished]:
        """The rest of the text, unless it is blocked, and the final audit."""
        if (reason := self.reason) is None:
            raise RequestFailedError("The engine ended this answer early.")
        if self._judge.judges_answers:
            await self._review.finish()
            audit = self._judge.answer_audit(audit, self._watch)
            audit.blocked |= reason == "content_filter"
        rest = [] if audit.blocked else self.release(is_final=True)
        audit.spans = self._segments.locate(self._watch.text, audit.spans)
        if audit.blocked:
            reason = "content_filter"
        elif reason == "stop" and self._has_called:
            reason = "tool_calls"
        return rest, Finished(audit, reason, self.token_count, self._reasoning_tokens)


def _without_unjudged(token: Token) -> Token:
    """The choice that the model preferred was not judged, and a client could collect a work from those."""
    if not (likelihood := token.likelihood) or likelihood.is_top_choice or not likelihood.alternatives:
        return token
    return replace(token, likelihood=replace(likelihood, alternatives=((token.id, likelihood.logprob),)))
