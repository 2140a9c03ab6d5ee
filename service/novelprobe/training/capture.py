"""Runs jobs through an engine and keeps their states, so that a killed run loses nothing."""

import asyncio
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field
from itertools import pairwise, takewhile
from operator import eq
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import NDArray
from tqdm import tqdm

from novelprobe.engines.protocol import Engine, Job, Prefilled, Sampling, Token
from novelprobe.engines.start import start_engine
from novelprobe.files.store import ArrayStore, cache_folder
from novelprobe.model.hosted import HostedModel, find_model
from novelprobe.model.readers import Floats
from novelprobe.settings import Settings

JOBS_IN_FLIGHT = 96
LONG_ANSWER = 100
FORMAT_1_SAMPLING = (
    *("max_tokens", "temperature", "top_p", "seed"),
    *("presence_penalty", "frequency_penalty", "logit_bias"),
)
HALF_MAX = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class Capture:
    """What a job gave. An array that the job did not ask for is empty."""

    prompt_states: Floats  # [layers, hidden]
    tokens: NDArray[np.int32]  # the answer, without its end marker
    token_states: NDArray[np.float16]  # [tokens, layers, hidden]
    logprobs: Floats
    entropies: Floats
    top_choices: NDArray[np.bool_]
    deviations: Floats = field(default_factory=lambda: np.zeros(0, np.float32))


class CaptureStore:
    """Captures are keyed by weights, engine, precision and job, so any run may reuse any other's."""

    def __init__(self, engine: Engine, path: Path) -> None:
        self.engine, self._store = engine, ArrayStore(path, "captures")
        self.tokens_asked = 0  # stored or not, so that a resumed run stops where a fresh one would
        self._asked: set[str] = set()

    def capture(self, jobs: Sequence[Job], description: str) -> Iterator[Capture]:
        """Runs the jobs that are not stored yet, then reads all back in order, one at a time."""
        keys = [self._key(job) for job in jobs]
        self.tokens_asked += count_tokens(
            [job for key, job in zip(keys, jobs, strict=True) if key not in self._asked]
        )
        self._asked.update(keys)
        # Long answers go first, or they would end the run alone. Then shared prefixes go together.
        order = sorted(range(len(jobs)), key=lambda index: (not _is_long(jobs[index]), jobs[index].prompt))
        missing = {keys[index]: jobs[index] for index in order if keys[index] not in self._store}
        done = len(jobs) - len(missing)
        with tqdm(desc=description, total=len(jobs), initial=done, mininterval=2, smoothing=0.01) as progress:
            asyncio.run(self._run_all(iter(missing.items()), progress.update))
        return (Capture(**self._store[key]) for key in keys)

    def close(self) -> None:
        self._store.close()

    async def _run_all(self, pending: Iterator[tuple[str, Job]], count: Callable[[], object]) -> None:
        async def work() -> None:
            for key, job in pending:
                self._store[key] = vars(await run_job(self.engine, job))
                count()

        await asyncio.gather(*(work() for _ in range(JOBS_IN_FLIGHT)))

    def _key(self, job: Job) -> str:
        identity = [
            self.engine.model.weights_fingerprint,
            self.engine.dtype,
            job.prompt,
            job.forced_answer,
            job.sampling and _sampling_identity(job.sampling),
            [reader.layers for reader in job.prompt_readers],
            job.token_reader and job.token_reader.layers,
            job.top_logprobs,
            *["moments"] * job.moments,
            *[self.engine.name] * (self.engine.name != "transformers"),
        ]
        return xxhash.xxh3_128_hexdigest(json.dumps(identity).encode())


@contextmanager
def open_store(
    settings: Settings, model: HostedModel | None = None, folder: Path | None = None
) -> Iterator[CaptureStore]:
    model = model or find_model(settings.model)
    with (
        closing(start_engine(model, settings.engine, settings.engine_args)) as engine,
        closing(
            CaptureStore(engine, (folder or cache_folder()) / f"captures-{model.weights_fingerprint}.sqlite")
        ) as store,
    ):
        yield store


def count_tokens(jobs: Sequence[Job]) -> int:
    """The most that these jobs put through the model, when it computes a shared prefix once."""
    prompts = sorted(job.prompt for job in jobs)
    shared = sum(_shared_length(one[:-1], other[:-1]) for one, other in pairwise(prompts))
    answers = sum(job.sampling.max_tokens if job.sampling else len(job.forced_answer) for job in jobs)
    return sum(map(len, prompts)) - shared + answers


def _shared_length(one: Sequence[int], other: Sequence[int]) -> int:
    return sum(takewhile(bool, map(eq, one, other, strict=False)))


def _sampling_identity(sampling: Sampling) -> dict[str, object]:
    """A field that format 1 lacks counts only when it is set, so that stored captures keep their keys."""
    unset = asdict(Sampling(0))
    return {
        name: value
        for name, value in asdict(sampling).items()
        if name in FORMAT_1_SAMPLING or value != unset[name]
    }


def _is_long(job: Job) -> bool:
    return job.sampling is not None and job.sampling.max_tokens > LONG_ANSWER


async def run_job(engine: Engine, job: Job) -> Capture:
    prompt_states = np.zeros(0, np.float32)
    tokens: list[Token] = []
    async for event in engine.run(job):
        if isinstance(event, Prefilled):
            prompt_states = next(iter(event.readings.values()), prompt_states)
        elif event.finish != "stop":
            tokens.append(event)
    states = np.array([token.reading for token in tokens if token.reading is not None], np.float32)
    likelihoods = [token.likelihood for token in tokens if token.likelihood]
    return Capture(
        prompt_states=np.ascontiguousarray(prompt_states),
        tokens=np.array([token.id for token in tokens], np.int32),
        token_states=states.clip(-HALF_MAX, HALF_MAX).astype(np.float16),
        logprobs=np.array([each.logprob for each in likelihoods], np.float32),
        entropies=np.array([each.entropy for each in likelihoods if each.entropy is not None], np.float32),
        top_choices=np.array([each.is_top_choice for each in likelihoods], bool),
        deviations=np.array(
            [each.deviation for each in likelihoods if each.deviation is not None], np.float32
        ),
    )
