"""Has a server's model write a given answer, in which the probe sees what the test says is recalled."""

import asyncio
import re
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate
from unittest import mock

import numpy as np

from novelprobe.engines.protocol import Likelihood, Token

SCORES = {"«": 1.0, "⟨": 0.2}


def scored(token, score):
    return Token(token, np.float32(score), Likelihood(0.0, None, True, ((token, 0.0),)), None)


@contextmanager
def reciting(api, script, then=None, on_rereading="(?!)"):
    """Tokens in «» score 1, those in ⟨⟩ a little, and the others 0.

    `then` is awaited before the end. In a second reading, what matches `on_rereading` scores 1.
    """
    engine = api.service.auditor.engine
    run, tokenizer = engine.run, engine.model.tokenizer
    parts = re.findall("([«⟨]?)([^«»⟨⟩]+)", script)
    tokens = [
        scored(each, SCORES.get(mark, 0)) for mark, text in parts for each in tokenizer.encode_markup(text)
    ]
    tokens.append(Token(min(engine.model.end_tokens), None, None, "stop"))

    async def scripted(job):
        async for event in run(replace(job, sampling=None, forced_answer=())):
            yield event
        pieces = [tokenizer.decode([token]) for token in job.forced_answer]
        recalled = [each.span() for each in re.finditer(on_rereading, "".join(pieces))]
        for token, end in zip(job.forced_answer, accumulate(map(len, pieces)), strict=True):
            yield scored(token, any(first < end <= last for first, last in recalled))
        limit = job.sampling.max_tokens if job.sampling else 0
        for count, token in enumerate(tokens[:limit], 1):
            if token.finish and then:
                await then()
            yield replace(token, finish=token.finish or ("length" if count == limit else None))
            await asyncio.sleep(0)

    with mock.patch.object(engine, "run", scripted):
        yield
