"""What serving, training and evaluation may ask of an engine."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Literal, Protocol

import numpy as np

from novelprobe.errors import TooLongError
from novelprobe.model.hosted import HostedModel
from novelprobe.model.readers import Floats, Gate, PooledStates, Reader

# Below this, dividing by the temperature overflows and the choice is greedy anyway.
MIN_TEMPERATURE = 1e-4


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int | None = None
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    top_k: int = 0  # 0 or less keeps every token
    min_p: float = 0.0  # a share of the best token's probability, after the temperature
    repetition_penalty: float = 1.0  # on the tokens of both the prompt and the answer
    # In llguidance's Lark dialect. The answer ends with an end marker once nothing more may follow.
    # If the grammar does not compile, `run` raises an InputError before its first event.
    grammar: str | None = None


@dataclass(frozen=True)
class Job:
    """One prompt, and the answer to sample or to force. With neither, nothing is decoded."""

    prompt: tuple[int, ...]
    sampling: Sampling | None = None
    forced_answer: tuple[int, ...] = ()
    prompt_readers: tuple[Reader, ...] = ()
    token_reader: Reader | None = None
    gate: Gate | None = None
    top_logprobs: int | None = None  # None skips likelihoods altogether
    scope: str = ""  # cached prefixes are shared only within a scope
    moments: bool = False  # each likelihood has its entropy and deviation

    @property
    def pooled(self) -> bool:
        return any(isinstance(reader, PooledStates) for reader in self.prompt_readers)

    def check_fits(self, context_length: int) -> None:
        length = len(self.prompt) + (self.sampling.max_tokens if self.sampling else len(self.forced_answer))
        if length > context_length:
            raise TooLongError(f"This needs {length} tokens, and the context holds {context_length}.")


@dataclass(frozen=True)
class Prefilled:
    """A job's first event: what each prompt reader made of the prompt."""

    readings: Mapping[str, Floats]


@dataclass(frozen=True)
class Likelihood:
    """From the model's own distribution, before temperature, penalties and a grammar's mask."""

    logprob: float
    entropy: float | None  # of an answer's first token, where the engine can tell
    is_top_choice: bool
    alternatives: tuple[tuple[int, float], ...]
    deviation: float | None = None  # of the log-probability of a token drawn at this position


@dataclass(frozen=True)
class Token:
    """An answer token. Its reading comes from the state that predicted it, so it costs no extra step."""

    id: int
    reading: Floats | None
    likelihood: Likelihood | None
    finish: Literal["stop", "length"] | None  # with "stop", the token is the end marker and has no text


type Event = Prefilled | Token


@dataclass
class EngineStats:
    waiting: int = 0
    running: int = 0
    kv_cache_usage: float = 0.0
    prefilled_tokens: int = 0
    decoded_tokens: int = 0
    reader_seconds: float = 0.0
    steps: int = 0  # counted by the embedded engine alone


class Engine(Protocol):
    name: str
    model: HostedModel
    layers: frozenset[int]  # those that readers may ask for
    dtype: str
    context_length: int
    gives_moments: bool

    @property
    def alive(self) -> bool: ...

    def stats(self) -> EngineStats: ...

    def run(self, job: Job) -> AsyncGenerator[Event]:
        """Yields Prefilled, then each Token. Closing the generator aborts the job."""

    def close(self) -> None: ...


async def pooled_states(
    engine: Engine, tokens: tuple[int, ...], *readers: PooledStates, scope: str = ""
) -> Floats:
    """[layers, hidden]: each reader's layers in turn."""
    async with aclosing(engine.run(Job(tokens, prompt_readers=readers, scope=scope))) as events:
        prefilled = await anext(events)
    assert isinstance(prefilled, Prefilled)
    return np.concatenate([prefilled.readings[reader.name] for reader in readers])


# How a job's events cross from an engine's thread to the event loop that waits for them.
type Output = Event | Exception | None  # None follows the last event
type OutputQueue = asyncio.Queue[Output]


async def read_outputs(output_queue: OutputQueue) -> AsyncIterator[Event]:
    while (item := await output_queue.get()) is not None:
        if isinstance(item, Exception):
            raise item
        yield item
