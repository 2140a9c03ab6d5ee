"""An engine that repeats captured answers, so that the serving code can judge each one several times."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from novelprobe.engines.protocol import Engine, Event, Job, Likelihood, Prefilled, Token
from novelprobe.model.readers import Floats, Reader
from novelprobe.training.recipes.recitation.answers import Answer
from novelprobe.training.recipes.recitation.survey import watch_reader


class ReplayEngine:
    """Whatever was not captured, such as the rest of a draft, goes to the real engine."""

    def __init__(self, engine: Engine, answers: Iterable[Answer]) -> None:
        self._engine, self.model = engine, engine.model
        self._answers: dict[tuple[int, ...], list[Answer]] = {}
        for answer in answers:
            self._answers.setdefault(self.model.tokenizer.encode(answer.scenario.prompt), []).append(answer)

    async def run(self, job: Job) -> AsyncGenerator[Event]:
        answers = [] if job.forced_answer else self._answers.get(job.prompt, [])
        rest = job
        if answers:
            states = answers[0].capture.prompt_states[None]
            readings = {
                each.name: _read(each, states, self.model.all_layers)[0] for each in job.prompt_readers
            }
            yield Prefilled(readings)
            if not job.sampling or (job.gate and job.gate.stops(readings)):
                return
            tokens = self._captured_tokens(job, answers)
            for token in tokens:
                yield token
            if tokens and tokens[-1].finish:
                return
            sampling = replace(job.sampling, max_tokens=job.sampling.max_tokens - len(tokens))
            rest = replace(
                job, prompt=(*job.prompt, *(each.id for each in tokens)), sampling=sampling, gate=None
            )
        async with aclosing(self._engine.run(rest)) as events:
            async for event in events:
                if not (answers and isinstance(event, Prefilled)):
                    yield event

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def _captured_tokens(self, job: Job, answers: list[Answer]) -> list[Token]:
        assert job.sampling
        limit = job.sampling.max_tokens
        alike = [
            each for each in answers if replace(each.scenario.sampling, max_tokens=limit) == job.sampling
        ]
        if not alike:
            return []
        answer = max(alike, key=lambda each: len(each.pieces))
        capture, captured_layers = answer.capture, watch_reader(self.model).layers
        readings = (
            _read(job.token_reader, capture.token_states, captured_layers) if job.token_reader else None
        )
        tokens = [
            Token(
                token,
                None if readings is None else readings[at],
                Likelihood(float(capture.logprobs[at]), None, bool(capture.top_choices[at]), ()),
                "length" if at + 1 == limit else None,
            )
            for at, token in enumerate(capture.tokens[:limit].tolist())
        ]
        has_ended = len(tokens) < min(limit, answer.scenario.sampling.max_tokens)
        return [*tokens, Token(min(self.model.end_tokens), None, None, "stop")] if has_ended else tokens


def _read(reader: Reader, states: NDArray[Any], captured_layers: tuple[int, ...]) -> Floats:
    wanted = [captured_layers.index(layer) for layer in reader.layers]
    return reader.read(np.ascontiguousarray(states[:, wanted], np.float32))
