"""Gets probes' scores from the engine, or from the cache."""

import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass

from novelprobe.engines.protocol import Engine, Event, Job, Prefilled
from novelprobe.errors import RequestFailedError
from novelprobe.model.tokenizer import user_turn, without_thinking
from novelprobe.probes.probe import Probe
from novelprobe.serving.cache import ScoreCache, cache_key
from novelprobe.serving.inputs import InputProcessor
from novelprobe.serving.metrics import Metrics
from novelprobe.serving.single_flight import SingleFlight
from novelprobe.verdicts.watch import token_score

# A text that outgrows the context is read in windows. Each begins with some of the one before it, so that
# the model has recognised a work by the time that its tokens count.
OVERLAP_TOKENS = 64


@dataclass(frozen=True)
class Scores:
    prompt: Sequence[float]  # in the order of the prompt probes
    tokens: Sequence[float]
    cached: bool


def scores_in(event: Event) -> list[float]:
    if isinstance(event, Prefilled):
        return [float(reading) for reading in event.readings.values()]
    if event.reading is None or event.likelihood is None:
        return []
    if math.isnan(event.likelihood.logprob):
        raise RequestFailedError("The model's probabilities are not numbers, so there is no verdict.")
    return [token_score(float(event.reading), event.likelihood.logprob)]


class Scoring:
    def __init__(self, engine: Engine, cache: ScoreCache, inputs: InputProcessor, metrics: Metrics) -> None:
        self.engine, self.cache, self.inputs, self.metrics = engine, cache, inputs, metrics
        self._flights: SingleFlight[Sequence[float]] = SingleFlight()

    def key(self, probes: Sequence[Probe], scope: str, *inputs: object) -> str:
        digests = [probe.digest for probe in probes]
        return cache_key(self.engine.model.weights_fingerprint, self.engine.dtype, digests, scope, *inputs)

    def prompt_key(self, probes: Sequence[Probe], scope: str, prompt: tuple[int, ...]) -> str:
        """That of a job with no answer, so verdicts and generations share a prompt's scores."""
        return self.key(probes, scope, prompt, ())

    async def remembered(
        self,
        key: str,
        compute: Callable[[], Awaitable[Sequence[float]]],
        keep: Callable[[Sequence[float]], bool] = bool,
    ) -> tuple[Sequence[float], bool]:
        """The scores, and whether they came from the cache or from an identical request in flight."""

        async def compute_and_keep() -> Sequence[float]:
            if keep(fresh := await compute()):
                await self.cache.put(key, fresh)
            return fresh

        scores, cached = await self.cache.get(key), True
        if scores is None:
            scores, cached = await self._flights.run(key, compute_and_keep)
        self.metrics.count_lookup(cached)
        return scores, cached

    async def score(
        self,
        prompt: tuple[int, ...],
        probes: tuple[Probe, ...],
        scope: str,
        answer: tuple[int, ...] = (),
        watch: Probe | None = None,
    ) -> Scores:
        """What `probes` make of a prompt, and `watch` of each token of a written answer."""
        if not (answer and watch):
            return await self._score_job(Job(prompt, prompt_readers=probes, scope=scope), probes, None)
        room = self.engine.context_length - len(prompt)
        if room < min(len(answer), 2 * OVERLAP_TOKENS) and prompt != (blank := await self._blank(scope)):
            head = await self.score(prompt, probes, scope)
            rest = await self.score(blank, (), scope, answer, watch)
            return Scores(head.prompt, rest.tokens, head.cached and rest.cached)

        windows: list[Scores] = []
        tokens: list[float] = []
        while len(tokens) < len(answer):
            overlap = min(len(tokens), OVERLAP_TOKENS, room // 2)
            part = answer[len(tokens) - overlap :][: max(room, 1)]
            job = Job(prompt, None, part, probes, watch, top_logprobs=0, scope=scope)
            windows.append(await self._score_job(job, probes, watch))
            tokens += windows[-1].tokens[overlap:]
        return Scores(windows[0].prompt, tokens, all(window.cached for window in windows))

    async def _blank(self, scope: str) -> tuple[int, ...]:
        return await self.inputs.tokenize(without_thinking(user_turn("")), scope)

    async def _score_job(self, job: Job, probes: tuple[Probe, ...], watch: Probe | None) -> Scores:
        async def compute() -> Sequence[float]:
            async with aclosing(self.engine.run(job)) as events:
                return [score async for event in events for score in scores_in(event)]

        key = self.key([*probes, watch] if watch else probes, job.scope, job.prompt, job.forced_answer)
        scores, cached = await self.remembered(key, compute)
        return Scores(scores[: len(probes)], scores[len(probes) :], cached)
