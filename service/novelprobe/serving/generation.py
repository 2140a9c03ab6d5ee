"""Generates an answer under audit: a verdict first, then text, then the final verdict."""

import math
import time
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Literal, TypeAlias

from novelprobe.engines.protocol import Job, Sampling, Token
from novelprobe.errors import RequestFailedError
from novelprobe.model.tokenizer import Prompt
from novelprobe.serving.auditor import Auditor
from novelprobe.serving.review import Review
from novelprobe.serving.scoring import scores_in
from novelprobe.verdicts.audit import Audit, Span
from novelprobe.verdicts.hold_back import HoldBack
from novelprobe.verdicts.judge import Judge
from novelprobe.verdicts.policy import Caller
from novelprobe.verdicts.spans import cut_at

FinishReason: TypeAlias = Literal["stop", "length", "content_filter"]


@dataclass(frozen=True)
class GenerationInput:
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


async def generate(
    auditor: Auditor, request: GenerationInput, caller: Caller
) -> AsyncGenerator[Update, None]:
    began, metrics = time.perf_counter(), auditor.metrics
    judge = auditor.judge(caller.policy)
    probes = judge.probes
    key = auditor.scoring.prompt_key(probes.prompt, caller.scope, request.tokens)
    scores = await auditor.cache.get(key)
    cached = scores is not None
    job = Job(
        request.tokens,
        request.sampling,
        prompt_readers=() if cached else probes.prompt,
        token_reader=probes.watch,
        gate=None if cached else judge.gate(probes.prompt[0]),
        top_logprobs=request.top_logprobs or 0 if probes.watch else request.top_logprobs,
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
        metrics.prompt_tokens.inc(len(request.tokens))
        yield Started(audit, judge.judges_answers)
        if audit.blocked:
            yield Finished(audit, "content_filter", 0)
            return

        answer = _Answer(auditor, judge, request, caller.scope)
        async for token in events:
            if not isinstance(token, Token):
                continue
            if not answer.token_count:
                metrics.first_token_seconds.observe(time.perf_counter() - began)
            metrics.generation_tokens.inc()
            await answer.add(token)
            if answer.reason:
                break
            if released := answer.release():
                yield released

    rest, finished = await answer.finish(audit)
    if finished.audit is not audit:
        metrics.count_audit(finished.audit)
    if rest:
        yield rest
    yield finished


class _Answer:
    """Turns the engine's tokens into text that is watched, held back and released."""

    def __init__(self, auditor: Auditor, judge: Judge, request: GenerationInput, scope: str) -> None:
        self._judge = judge
        self._stream = auditor.engine.model.tokenizer.text_stream(
            request.tokens if isinstance(request.prompt, str) else ()
        )
        self._review = Review(auditor.scoring, judge, request.prompt, scope)
        self._watch = self._review.watch
        self._hold_back = HoldBack(self._watch, request.stops, judge.policy.blocks)
        self._held: deque[WrittenToken] = deque()
        self._spans_due = 0 if request.live_spans else math.inf  # in tokens
        self.token_count = 0
        self.reason: FinishReason | None = None

    async def add(self, token: Token) -> None:
        self.token_count += 1
        self.reason = token.finish
        if token.finish == "stop":
            return
        piece = self._stream.add(token.id)
        self._held.append(WrittenToken(token, len(self._watch.text), piece))
        await self._review.add(self._hold_back.before_stop(piece), sum(scores_in(token)))
        if self._hold_back.is_blocked:
            self.reason = "content_filter"
        elif self._hold_back.is_stopped:
            self.reason = "stop"

    def release(self, is_final: bool = False) -> Released | None:
        if not (text := self._hold_back.release(is_final)):
            return None
        length, tokens = self._hold_back.released, []
        while self._held and self._held[0].start + len(self._held[0].text) <= length:
            tokens.append(self._held.popleft())
        if self.token_count < self._spans_due:
            return Released(text, tokens)
        # Finding spans reads the whole text, so it is done less often as the text grows.
        self._spans_due = self.token_count + max(2, self.token_count // 32)
        return Released(
            text, tokens, cut_at([each for each in self._watch.spans() if each.start < length], length)
        )

    async def finish(self, audit: Audit) -> tuple[Released | None, Finished]:
        """The rest of the text, unless it is blocked, and the final audit."""
        if (reason := self.reason) is None:
            raise RequestFailedError("The engine ended this answer early.")
        if self._judge.judges_answers:
            await self._review.finish()
            audit = self._judge.answer_audit(audit, self._watch)
            audit.blocked |= reason == "content_filter"
        rest = None if audit.blocked else self.release(is_final=True)
        # Spans never point past the text that the client has: a withheld one marks the cut.
        audit.spans = cut_at(audit.spans, self._hold_back.released)
        return rest, Finished(audit, "content_filter" if audit.blocked else reason, self.token_count)
