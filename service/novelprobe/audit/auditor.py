"""Gives verdicts on prompts and on written answers, generating nothing."""

import math
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace

from novelprobe.audit.cache import ScoreCache, cache_key
from novelprobe.audit.casing import sentence_case
from novelprobe.audit.intake import Intake, run_by_size
from novelprobe.audit.judge import Judge
from novelprobe.audit.metrics import Metrics
from novelprobe.audit.policy import Caller, Policy
from novelprobe.audit.single_flight import SingleFlight
from novelprobe.audit.verdict import Audit
from novelprobe.audit.watch import token_score
from novelprobe.engines.chat import Prompt, prompt_text, wrapped
from novelprobe.engines.protocol import Engine, Event, Job, Prefilled
from novelprobe.errors import InputError, RequestFailedError
from novelprobe.probes.probe import Probe
from novelprobe.probes.probe_set import ProbeSet, no_prompt_probe
from novelprobe.references.index import ReferenceIndex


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
        self.intake, self.metrics = Intake(engine), Metrics(engine, cache)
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
        if not self.probes.prompt:
            raise no_prompt_probe(self.engine.model)
        return Judge(self.engine.model.id, self.probes, self.references, policy)

    async def audit(self, question: Question, caller: Caller) -> Audit:
        started = time.perf_counter()
        if (membership := self.probes.membership) and question.probe == membership.name:
            audit = await self._audit_membership(question, membership, caller)
        else:
            audit = await self._audit_memorization(question, caller)
        self.metrics.count_audit(audit)
        self.metrics.verdict_seconds.observe(time.perf_counter() - started)
        return audit

    async def _audit_membership(self, question: Question, probe: Probe, caller: Caller) -> Audit:
        text = prompt_text(question.prompt)
        if question.completion is not None or not text.strip():
            raise InputError(
                f"The {probe.name} probe judges one text: send it as the prompt, alone.", "prompt"
            )
        tokens = await self.intake.tokenize(wrapped(probe.manifest.wrapper or "", text), caller.scope)
        (score,), cached = await self._scores(
            Job(tokens, prompt_readers=(probe,), scope=caller.scope), [probe]
        )
        # The operator's mode and threshold are about memorization, so neither applies.
        threshold = min(probe.manifest.threshold, caller.policy.ceiling)
        return Audit(
            verdict="member" if score >= threshold else "non-member",
            score=score,
            threshold=threshold,
            probe=probe.name,
            stage="prompt",
            scores={probe.name: score},
            spans=[],
            blocked=False,
            cached=cached,
            model=self.engine.model.id,
        )

    async def _audit_memorization(self, question: Question, caller: Caller) -> Audit:
        judge = self.judge(caller.policy)
        _check_answerable(question, judge)
        prompt = await self.intake.tokenize(question.prompt, caller.scope)
        audit = await self._audit_as_written(question, prompt, judge, caller.scope)
        judged = question.completion if audit.stage == "completion" else None
        if judged and (recased := sentence_case(judged)) != judged:
            other = await self._audit_as_written(
                replace(question, completion=recased), prompt, judge, caller.scope
            )
            audit = max(audit, other, key=lambda each: (each.score, *each.scores.values()))
        return audit

    async def _audit_as_written(
        self, question: Question, prompt: tuple[int, ...], judge: Judge, scope: str
    ) -> Audit:
        answer: tuple[int, ...] = ()
        pieces: list[str] = []
        if completion := question.completion:
            answer, pieces = await self.intake.split_answer(completion)
            self.intake.check_fits(len(prompt), len(answer), "completion")

        probes = judge.probes
        job = Job(prompt, prompt_readers=probes.prompt, scope=scope)
        if answer and probes.watch:
            job = replace(job, forced_answer=answer, token_reader=probes.watch, top_logprobs=0)
        scores, cached = await self._scores(job, probes.judging if job.token_reader else probes.prompt)
        named = next((probe for probe in probes.prompt if probe.name == question.probe), None)
        audit = judge.prompt_audit(scores, cached, named or probes.prompt[0])
        if completion is None or named:
            return audit
        token_scores = scores[len(probes.prompt) :] or [0.0] * len(pieces)
        size = len(completion) + len(prompt)
        return await run_by_size(
            size, lambda: _judge_answer(judge, audit, question.prompt, pieces, token_scores)
        )

    def key_for(self, job: Job, probes: Sequence[Probe]) -> str:
        model, digests = self.engine.model.weights_fingerprint, [probe.digest for probe in probes]
        return cache_key(model, self.engine.dtype, digests, job.scope, job.prompt, job.forced_answer)

    def count_lookup(self, hit: bool) -> None:
        (self.metrics.cache_hits if hit else self.metrics.cache_misses).inc()

    async def remembered(
        self, key: str, compute: Callable[[], Awaitable[Sequence[float]]]
    ) -> tuple[Sequence[float], bool]:
        """The scores, and whether they came from the cache or from an identical request in flight."""

        async def compute_and_keep() -> Sequence[float]:
            await self.cache.put(key, fresh := await compute())
            return fresh

        scores, cached = await self.cache.get(key), True
        if scores is None:
            scores, cached = await self._flights.run(key, compute_and_keep)
        self.count_lookup(cached)
        return scores, cached

    async def _scores(self, job: Job, probes: Sequence[Probe]) -> tuple[Sequence[float], bool]:
        """The prompt probes' scores, then one for each forced token."""

        async def compute() -> Sequence[float]:
            async with aclosing(self.engine.run(job)) as events:
                return [score async for event in events for score in scores_in(event)]

        return await self.remembered(self.key_for(job, probes), compute)


def _check_answerable(question: Question, judge: Judge) -> None:
    probes = judge.probes
    if question.probe is not None and question.probe not in probes.names:
        names = [probe.name for probe in probes.all if probe is not probes.classifier]
        raise InputError(f"No such probe is loaded. The probes are: {', '.join(names)}.", "probe")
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
