"""What a scan asks of a model, whether it runs in this process or behind a server."""

import asyncio
import gc
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from novelprobe.bulk.client import Connection
from novelprobe.engines.protocol import Engine, Job, Sampling
from novelprobe.engines.start import start_engine
from novelprobe.errors import InputError
from novelprobe.model.hosted import HostedModel
from novelprobe.model.readers import Floats
from novelprobe.model.tokenizer import Messages, without_thinking
from novelprobe.settings import Settings
from novelprobe.training.capture import run_job

SPECIAL_TOKENS = 2  # the most that a tokenizer puts before a plain text


@dataclass(frozen=True)
class Scores:
    """Of each of a text's tokens, given those before it."""

    edges: NDArray[np.int64]  # in characters: where each token starts, and where the last one ends
    logprobs: Floats
    top_choices: NDArray[np.bool_]

    @classmethod
    def of(cls, pieces: list[str], logprobs: Any, top_choices: Any) -> Scores:
        """Nothing predicts a text's very first token, so it may have no score."""
        unscored = (len(pieces) - len(logprobs), 0)
        return cls(
            np.cumsum([0, *map(len, pieces)]),
            np.pad(np.asarray(logprobs, np.float32), unscored, constant_values=-1e4),
            np.pad(np.asarray(top_choices, bool), unscored),
        )


class Predictor(Protocol):
    """With messages, a text is the start of their answer. With none, it stands alone."""

    setup: dict[str, str]  # whatever decides the scores

    def room(self, messages: Messages) -> int:
        """How many tokens of text fit in the context."""

    async def score(self, messages: Messages, text: str) -> Scores: ...

    async def complete(self, messages: Messages, text: str, tokens: int) -> str:
        """The greedy continuation."""


class EnginePredictor:
    def __init__(self, engine: Engine) -> None:
        self.engine, self._tokenizer = engine, engine.model.tokenizer
        self.setup = {
            "model": engine.model.id,
            "weights": engine.model.weights_fingerprint,
            "template": self._tokenizer.template_fingerprint,
            "engine": engine.name,
            "dtype": engine.dtype,
        }

    def room(self, messages: Messages) -> int:
        return self.engine.context_length - len(self._opening(messages)) - 1  # vLLM writes one more token

    async def score(self, messages: Messages, text: str) -> Scores:
        opening, (own, pieces) = self._opening(messages), self._tokenizer.split_answer(text)
        tokens, given = opening + own, len(opening) or 1
        job = Job(tokens[:given], forced_answer=tokens[given:], top_logprobs=0)
        capture = await run_job(self.engine, job)
        return Scores.of(pieces, capture.logprobs, capture.top_choices)

    async def complete(self, messages: Messages, text: str, tokens: int) -> str:
        prompt = self._opening(messages) + self._tokenizer.encode_answer(text)
        capture = await run_job(self.engine, Job(prompt, Sampling(tokens)))
        return self._tokenizer.decode(capture.tokens.tolist())

    def _opening(self, messages: Messages) -> tuple[int, ...]:
        return self._tokenizer.encode(without_thinking(messages or ""))


class ServerPredictor:
    """Uses /v1/completions, which has no chat template."""

    def __init__(self, connection: Connection, model: dict[str, Any]) -> None:
        self._connection, self._context_length = connection, int(model["max_model_len"])
        self.setup = {"model": str(model["id"]), "engine": "a server's"}

    def room(self, messages: Messages) -> int:
        if messages:
            raise InputError("A server can scan only plain documents. Scan conversations without a URL.")
        return self._context_length - SPECIAL_TOKENS - 1

    async def score(self, messages: Messages, text: str) -> Scores:
        choice = await self._connection.complete(prompt=text, max_tokens=0, echo=True, logprobs=1)
        found = choice["logprobs"]
        own, best = found["token_logprobs"][1:], found["top_logprobs"][1:]
        top_choices = [each >= max(rivals.values()) for each, rivals in zip(own, best, strict=True)]
        return Scores.of(found["tokens"], own, top_choices)

    async def complete(self, messages: Messages, text: str, tokens: int) -> str:
        return str((await self._connection.complete(prompt=text, max_tokens=tokens, temperature=0))["text"])


@asynccontextmanager
async def open_engine(model: HostedModel, settings: Settings) -> AsyncIterator[Predictor]:
    # vLLM would attach itself to a loop that runs in the thread that starts it.
    predictor = EnginePredictor(
        await asyncio.to_thread(start_engine, model, settings.engine, settings.engine_args, [model.depth])
    )
    try:
        yield predictor
    finally:
        predictor.engine.close()
        del predictor.engine  # the next model needs its memory
        gc.collect()


@asynccontextmanager
async def open_server(connection: Connection) -> AsyncIterator[Predictor]:
    if (model := await connection.model())["mode"] != "annotate":
        raise InputError(f"A scan needs annotate mode, and the server gives you {model['mode']} mode.")
    yield ServerPredictor(connection, model)
