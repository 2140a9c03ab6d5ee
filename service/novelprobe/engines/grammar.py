"""Holds an answer to a grammar, with llguidance."""

import threading
from functools import partial
from pathlib import Path

import numpy as np
from cachetools import LRUCache, cached
from llguidance import LLMatcher, LLParserLimits, LLTokenizer
from numpy.typing import NDArray

from novelprobe.engines.cpu_share import in_thread
from novelprobe.engines.protocol import Job
from novelprobe.errors import InputError
from novelprobe.model.hosted import HostedModel

LIMITS = LLParserLimits(verbose_errors=False)  # a verbose error quotes the answer
LONGEST_CAUSE = 200


async def matcher_for(job: Job, model: HostedModel) -> LLMatcher | None:
    if not job.sampling or job.sampling.grammar is None:
        return None
    return await in_thread(partial(compile_grammar, job.sampling.grammar, model.folder, model.end_tokens))


def compile_grammar(grammar: str, folder: Path, end_tokens: frozenset[int]) -> LLMatcher:
    """llguidance releases the GIL while it compiles, so steps go on in other threads."""
    try:
        matcher = LLMatcher(
            _tokenizer(folder, end_tokens), LLMatcher.grammar_from_lark(grammar), log_level=0, limits=LIMITS
        )
    except ValueError as error:
        raise InputError(f"The answer cannot be held to this format: {error}") from error
    matcher.compute_bitmask()  # the first mask is the slowest, and shows whether any text fits
    if matcher.is_error():
        cause = " ".join(matcher.get_error().split())[:LONGEST_CAUSE]
        raise InputError(f"The answer cannot be held to this format: {cause}")
    return matcher


def allowed_tokens(matcher: LLMatcher, vocab_size: int) -> NDArray[np.uint8]:
    """A flag for each of the model's tokens, which may be more or fewer than its tokenizer's."""
    return np.unpackbits(
        np.frombuffer(matcher.compute_bitmask(), np.uint8), count=vocab_size, bitorder="little"
    )


@cached(LRUCache(2), condition=threading.Condition())
def _tokenizer(folder: Path, end_tokens: frozenset[int]) -> LLTokenizer:
    return LLTokenizer(str(folder / "tokenizer.json"), eos_token=sorted(end_tokens) or None)
