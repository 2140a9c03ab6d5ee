"""Gives verdicts on prompts and on written answers, generating nothing."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import TypeVar

from novelprobe.audit.cache import ScoreCache, cache_key
from novelprobe.audit.casing import sentence_case
from novelprobe.audit.judge import Judge
from novelprobe.audit.metrics import Metrics
from novelprobe.audit.policy import Caller, Policy
from novelprobe.audit.single_flight import SingleFlight
from novelprobe.audit.verdict import Audit
from novelprobe.audit.watch import token_score
from novelprobe.engines.chat import Prompt, prompt_text
from novelprobe.engines.protocol import Engine, Event, Job, Prefilled
from novelprobe.errors import InputError, RequestFailedError, TooLongError
from novelprobe.probes.probe_set import ProbeSet
from novelprobe.references.index import ReferenceIndex

Result = TypeVar("Result")
# Shorter texts are handled sooner than a thread could be handed them.
THREAD_CHARACTERS = 2000


@dataclass(frozen=True)
class Question:
    prompt: Prompt
    completion: str | None = None
    probe: str | None = None


def scores_in(event: Event) -> list[float]:
    if isinstance(event, Prefilled):
        return [float(reading) for reading in event.readings.values()]
    if event.reading is None or event.likelihood is None:
        return []
    if math.isnan(event.likelihood.logprob):
        raise RequestFailedError("The model's probabilities are not numbers, so there is no verdict.")
    return [token_score(float(event.reading), event.likelihood.logprob)]


class Auditor:
    def __init__(
        self, engine: Engine, probes: ProbeSet, cache: ScoreCache, references: ReferenceIndex | None = None
    ) -> None:
        self.engine, self.cache, self.references = engine, cache, references
        self.metrics = Metrics(engine, cache)
        self._flights: SingleFlight[Sequence[float]] = SingleFlight()
        self.use_probes(probes)

    def use_probes(self, probes: ProbeSet) -> None:
        if not set(probes.layers) <= self.engine.layers:
            raise InputError(
                "These probes read layers that the engine does not capture. Restart to use them."
            )
        self.probes = probes
        self.metrics.expect(probes)

    def judge(self, policy: Policy) -> Judge:
        return Judge(self.engine.model.id, self.probes, self.references, policy)

    async def audit(self, question: Question, caller: Caller) -> Audit:
        started = time.perf_counter()
        judge = self.judge(caller.policy)
        _check_answerable(question, judge)
        prompt = await self.tokenize(question.prompt)
        audit = await self._audit_as_written(question, prompt, judge, caller.scope)
        judged = question.completion if audit.stage == "completion" else None
        if judged and (recased := sentence_case(judged)) != judged:
            other = await self._audit_as_written(
                replace(question, completion=recased), prompt, judge, caller.scope
            )
            audit = max(audit, other, key=lambda each: (each.score, *each.scores.values()))
        self.metrics.count_audit(audit)
        self.metrics.verdict_seconds.observe(time.perf_counter() - started)
        return audit

    async def _audit_as_written(
        self, question: Question, prompt: tuple[int, ...], judge: Judge, scope: str
    ) -> Audit:
        answer: tuple[int, ...] = ()
        pieces: list[str] = []
        if completion := question.completion:
            self._refuse_huge(completion, "completion")
            answer, pieces = await _run(
                len(completion), lambda: self.engine.model.tokenizer.split_answer(completion)
            )
            self.check_fits(len(prompt), len(answer), "completion")

        probes = judge.probes
        job = Job(prompt, prompt_readers=probes.prompt, scope=scope)
        if answer and probes.watch:
            job = replace(job, forced_answer=answer, token_reader=probes.watch, top_logprobs=0)
        scores, cached = await self._scores(job, probes)
        named = next((probe for probe in probes.prompt if probe.name == question.probe), None)
        audit = judge.prompt_audit(scores, cached, named or probes.prompt[0])
        if completion is None or named:
            return audit
        token_scores = scores[len(probes.prompt) :] or [0.0] * len(pieces)
        size = len(completion) + len(prompt)
        return await _run(size, lambda: _judge_answer(judge, audit, question.prompt, pieces, token_scores))

    async def tokenize(self, prompt: Prompt) -> tuple[int, ...]:
        text, param = prompt_text(prompt), "prompt" if isinstance(prompt, str) else "messages"
        self._refuse_huge(text, param)
        tokens = await _run(len(text), lambda: self.engine.model.tokenizer.encode(prompt))
        if not tokens:
            raise InputError("The prompt is empty.", param)
        if len(tokens) > (limit := self.engine.context_length):
            raise TooLongError(f"The prompt has {len(tokens)} tokens, and the context holds {limit}.", param)
        return tokens

    def check_fits(self, prompt_tokens: int, answer_tokens: int, param: str) -> None:
        if prompt_tokens + answer_tokens > (limit := self.engine.context_length):
            raise TooLongError(
                f"The prompt ({prompt_tokens}) and {param} ({answer_tokens}) come to "
                f"{prompt_tokens + answer_tokens} tokens, and the context holds {limit}.",
                param,
            )

    def key_for(self, job: Job, probes: ProbeSet) -> str:
        digests = [probe.digest for probe in probes.prompt]
        if job.forced_answer and probes.watch:
            digests.append(probes.watch.digest)
        model = self.engine.model.weights_fingerprint
        return cache_key(model, self.engine.dtype, digests, job.scope, job.prompt, job.forced_answer)

    def count_lookup(self, hit: bool) -> None:
        (self.metrics.cache_hits if hit else self.metrics.cache_misses).inc()

    async def _scores(self, job: Job, probes: ProbeSet) -> tuple[Sequence[float], bool]:
        """The prompt probes' scores, then one for each forced token."""
        key = self.key_for(job, probes)

        async def compute() -> Sequence[float]:
            async with aclosing(self.engine.run(job)) as events:
                scores = [score async for event in events for score in scores_in(event)]
            await self.cache.put(key, scores)
            return scores

        scores, cached = await self.cache.get(key), True
        if scores is None:
            scores, cached = await self._flights.run(key, compute)
        self.count_lookup(cached)
        return scores, cached

    def _refuse_huge(self, text: str, param: str) -> None:
        """Spares the tokenizer text that could not fit even as the longest tokens there are."""
        fewest = len(text) // self.engine.model.tokenizer.longest_token
        if fewest > (limit := self.engine.context_length):
            raise TooLongError(
                f"The text has at least {fewest} tokens, and the context holds {limit}.", param
            )


def _check_answerable(question: Question, judge: Judge) -> None:
    probes = judge.probes
    if question.probe is not None and question.probe not in probes.names:
        raise InputError(f"No such probe is loaded. The probes are: {', '.join(probes.names)}.", "probe")
    if question.completion is None and probes.watch and question.probe == probes.watch.name:
        raise InputError(
            f"The {probes.watch.name} probe judges written text: send a completion.", "completion"
        )
    if question.completion is not None and not judge.judges_answers:
        raise InputError("Judging a completion needs the watch probe or --references.", "completion")


def _judge_answer(
    judge: Judge, earlier: Audit, prompt: Prompt, pieces: list[str], scores: Sequence[float]
) -> Audit:
    watch = judge.start_watch(prompt)
    for piece, score in zip(pieces, scores, strict=True):
        watch.add(piece, score)
    return judge.answer_audit(earlier, watch)


async def _run(characters: int, work: Callable[[], Result]) -> Result:
    return await asyncio.to_thread(work) if characters > THREAD_CHARACTERS else work()
