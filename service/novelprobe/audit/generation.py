"""Generates an answer under audit: a verdict first, then text, then the final verdict."""

import math
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Literal, TypeAlias

from novelprobe.audit.auditor import Auditor
from novelprobe.audit.judge import Judge
from novelprobe.audit.policy import Caller
from novelprobe.audit.review import Review
from novelprobe.audit.scoring import scores_in
from novelprobe.audit.spans import cut_at
from novelprobe.audit.stops import StopScanner
from novelprobe.audit.verdict import Audit, Span
from novelprobe.engines.chat import Prompt
from novelprobe.engines.protocol import Event, Job, Sampling, Token
from novelprobe.errors import RequestFailedError

FinishReason: TypeAlias = Literal["stop", "length", "content_filter"]


@dataclass(frozen=True)
class Order:
    prompt: Prompt
    tokens: tuple[int, ...]
    sampling: Sampling
    stops: tuple[str, ...] = ()
    top_logprobs: int | None = None
    live_spans: bool = False


@dataclass(frozen=True)
class Started:
    audit: Audit
    is_provisional: bool  # the answer itself will be judged


@dataclass(frozen=True)
class WrittenToken:
    token: Token
    start: int
    text: str


@dataclass(frozen=True)
class Released:
    text: str
    tokens: list[WrittenToken]  # those that are now wholly released
    spans: list[Span] | None = None  # of all the text released so far


@dataclass(frozen=True)
class Finished:
    audit: Audit
    reason: FinishReason
    completion_tokens: int


Update: TypeAlias = Started | Released | Finished


async def generate(auditor: Auditor, order: Order, caller: Caller) -> AsyncGenerator[Update, None]:
    began, metrics = time.perf_counter(), auditor.metrics
    judge = auditor.judge(caller.policy)
    probes = judge.probes
    key = auditor.scoring.prompt_key(probes.prompt, caller.scope, order.tokens)
    scores = await auditor.cache.get(key)
    cached = scores is not None
    job = Job(
        order.tokens,
        order.sampling,
        prompt_readers=() if cached else probes.prompt,
        token_reader=probes.watch,
        gate=None if cached else judge.gate(probes.prompt[0]),
        top_logprobs=order.top_logprobs or 0 if probes.watch else order.top_logprobs,
        scope=caller.scope,
    )
    # The engine starts on the first event that is asked for, so a cached block costs it nothing.
    async with aclosing(auditor.engine.run(job)) as events:
        if scores is None:
            scores = scores_in(await anext(events))
            await auditor.cache.put(key, scores)
        audit = judge.prompt_audit(scores, cached, probes.prompt[0])
        metrics.count_lookup(cached)
        metrics.count_audit(audit)
        metrics.verdict_seconds.observe(time.perf_counter() - began)
        metrics.prompt_tokens.inc(len(order.tokens))
        yield Started(audit, judge.judges_answers)
        if audit.blocked:
            yield Finished(audit, "content_filter", 0)
            return

        answer = _Answer(auditor, judge, order, caller.scope)
        async for token in _tokens(events):
            if not answer.token_count:
                metrics.first_token_seconds.observe(time.perf_counter() - began)
            metrics.generation_tokens.inc()
            await answer.add(token)
            if answer.reason:
                break
            if released := answer.release(answer.cleared_length()):
                yield released

    finished = await answer.finish(audit)
    if finished.audit is not audit:
        metrics.count_audit(finished.audit)
    if not finished.audit.blocked and (released := answer.release(answer.length)):
        yield released
    yield finished


async def _tokens(events: AsyncIterator[Event]) -> AsyncIterator[Token]:
    async for event in events:
        if isinstance(event, Token):
            yield event


class _Answer:
    """The text so far, and how much of it the client may see."""

    def __init__(self, auditor: Auditor, judge: Judge, order: Order, scope: str) -> None:
        self._judge = judge
        self._stream = auditor.engine.model.tokenizer.text_stream(
            order.tokens if isinstance(order.prompt, str) else ()
        )
        self._review = Review(auditor.scoring, judge, order.prompt, scope)
        self._watch = self._review.watch
        self._stops = StopScanner(order.stops)
        self._held: deque[WrittenToken] = deque()
        self._released = 0
        self._spans_due = 0 if order.live_spans else math.inf  # in tokens
        self.token_count = 0
        self.reason: FinishReason | None = None

    @property
    def length(self) -> int:
        return len(self._watch.text) if self._stops.cut is None else self._stops.cut

    async def add(self, token: Token) -> None:
        self.token_count += 1
        self.reason = token.finish
        if token.finish == "stop":
            return
        piece, start = self._stream.add(token.id), len(self._watch.text)
        self._held.append(WrittenToken(token, start, piece))
        self._stops.add(piece)
        if self._stops.cut is not None:
            self.reason, piece = "stop", piece[: max(self._stops.cut - start, 0)]
        await self._review.add(piece, sum(scores_in(token)))
        if self._judge.policy.blocks and self._watch.is_flagged():
            self.reason = "content_filter"

    def cleared_length(self) -> int:
        cleared = self._stops.cleared_length()
        return min(cleared, self._watch.cleared_length()) if self._judge.policy.blocks else cleared

    def release(self, length: int) -> Released | None:
        if length <= self._released:
            return None
        text, self._released = self._watch.text[self._released : length], length
        tokens = []
        while self._held and self._held[0].start + len(self._held[0].text) <= length:
            tokens.append(self._held.popleft())
        if self.token_count < self._spans_due:
            return Released(text, tokens)
        # Finding spans reads the whole text, so it is done less often as the text grows.
        self._spans_due = self.token_count + max(2, self.token_count // 32)
        return Released(
            text, tokens, cut_at([each for each in self._watch.spans() if each.start < length], length)
        )

    async def finish(self, earlier: Audit) -> Finished:
        if self.reason is None:
            raise RequestFailedError("The engine ended this answer early.")
        if not self._judge.judges_answers:
            return Finished(earlier, self.reason, self.token_count)
        await self._review.finish()
        audit = self._judge.answer_audit(earlier, self._watch)
        audit.blocked |= self.reason == "content_filter"
        # Spans never point past the text that the client has: a withheld one marks the cut.
        audit.spans = cut_at(audit.spans, self._released if audit.blocked else self.length)
        return Finished(audit, "content_filter" if audit.blocked else self.reason, self.token_count)
