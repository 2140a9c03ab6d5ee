"""Joins vLLM's outputs with the workers' readings into a job's events."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from novelprobe.engines.protocol import Event, Job, Likelihood, Prefilled, Token
from novelprobe.engines.vllm import wire
from novelprobe.errors import RequestFailedError
from novelprobe.model.readers import Floats, Reader


class OutputProcessor:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._readings: dict[tuple[int, str], Any] = {}
        self._position = len(job.prompt) - 1
        self._started = False

    def note(self, readings: list[wire.Reading]) -> None:
        self._readings |= {(position, key): packed for position, key, packed in readings}

    def events(self, output: Any) -> Iterator[Event]:
        job, (completion,) = self._job, output.outputs
        if not self._started:
            self._started = True
            prefilled = Prefilled({reader.name: self._reading(reader) for reader in job.prompt_readers})
            yield prefilled
            if not (job.sampling or job.forced_answer) or (job.gate and job.gate.stops(prefilled.readings)):
                return

        tokens, logprobs = completion.token_ids, completion.logprobs
        if job.forced_answer:
            tokens, logprobs = job.forced_answer, (output.prompt_logprobs or [])[len(job.prompt) :]
        for index, token in enumerate(tokens):
            finish: Literal["stop", "length"] | None = None
            if index == len(tokens) - 1 and completion.finish_reason in ("stop", "length"):
                finish = "stop" if job.sampling and completion.finish_reason == "stop" else "length"
            reading = self._reading(job.token_reader) if job.token_reader else None
            likelihood = (
                None if job.top_logprobs is None else _likelihood(token, logprobs[index], job.top_logprobs)
            )
            self._position += 1
            yield Token(token, reading, likelihood, finish)
        if completion.finish_reason not in (None, "stop", "length"):
            if job.token_reader:
                self._reading(job.token_reader)  # raises the probe's own failure, if that was the cause
            raise RequestFailedError("vLLM ended this request early, so there is no verdict.")

    def _reading(self, reader: Reader) -> Floats:
        missing = f"The {reader.name} probe got no hidden states, so there is no verdict."
        return wire.unpack(self._readings.get((self._position, wire.key_of(reader)), missing))


def _likelihood(token: int, logprobs: Mapping[int, Any], alternatives: int) -> Likelihood:
    ranked = sorted(logprobs.items(), key=lambda entry: entry[1].rank)[:alternatives]
    chosen = logprobs[token]
    return Likelihood(
        chosen.logprob, None, chosen.rank == 1, tuple((each, entry.logprob) for each, entry in ranked)
    )
