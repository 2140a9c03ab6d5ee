"""Chooses a step's tokens and says how likely they were. Only a few numbers a row leave the device."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice, repeat
from typing import NamedTuple

import numpy as np
import structlog
import torch

from novelprobe.engines.protocol import Likelihood
from novelprobe.engines.transformers.cpu import jit, kernels
from novelprobe.engines.transformers.sampler import sample
from novelprobe.engines.transformers.sequence import Sequence
from novelprobe.errors import RequestFailedError

log = structlog.get_logger()

# Several float32 copies of this many rows of logits exist at once.
BLOCK_ROWS = 256

type Place = tuple[Sequence, int]  # which token of whose answer
type Choice = tuple[int, Likelihood | None] | RequestFailedError


class Summary(NamedTuple):
    """Of one distribution. A gap is a token's logit less the best one, and its means are under the model."""

    top: float
    best: float
    log_total: float  # of the exponentials of the gaps
    mean_gap: float
    mean_square_gap: float


def choose(logits: torch.Tensor, places: list[Place]) -> list[Choice]:
    """logits: [places, vocabulary]"""
    blocks = (slice(first, first + BLOCK_ROWS) for first in range(0, len(places), BLOCK_ROWS))
    return [choice for block in blocks for choice in _choose_block(logits[block], places[block])]


def _choose_block(logits: torch.Tensor, places: list[Place]) -> list[Choice]:
    has_likelihoods = any(each.job.top_logprobs is not None for each, _ in places)
    summaries = [Summary(*row) for row in summarize(logits, has_likelihoods)]
    tokens = [
        each.job.forced_answer[at] if each.job.forced_answer else int(summary.top)
        for (each, at), summary in zip(places, summaries, strict=True)
    ]
    failures = {row: RequestFailedError() for row, token in enumerate(tokens) if token >= logits.shape[1]}
    not_numbers = "The model's probabilities are not numbers, so there is no verdict."
    failures |= {
        row: RequestFailedError(not_numbers)
        for row, each in enumerate(summaries)
        if not math.isfinite(each.best)
    }

    samplers = {row: (each.sampler, at) for row, (each, at) in enumerate(places) if each.sampler}
    if samplers := {row: each for row, each in samplers.items() if not each[0].takes_top}:
        adjusted = logits[list(samplers)].float()
        for (row, (sampler, _)), row_logits in zip(samplers.items(), adjusted, strict=True):
            try:
                sampler.adjust(row_logits)
            except Exception:
                log.exception("Sampling failed on a request")
                failures[row] = RequestFailedError()
        for row, token in zip(samplers, sample(adjusted, list(samplers.values())).tolist(), strict=True):
            tokens[row] = token

    tokens = [0 if row in failures else token for row, token in enumerate(tokens)]
    likelihoods = _likelihoods(logits, summaries, tokens, places) if has_likelihoods else repeat(None)
    return [failures.get(row, pair) for row, pair in enumerate(zip(tokens, likelihoods, strict=False))]


def summarize(logits: torch.Tensor, has_moments: bool) -> list[list[float]]:
    if jit.suits(logits):
        kernels.summarize(logits, has_moments, summaries := np.empty((len(logits), 5)))
        return summaries.tolist()
    best, top = logits.max(dim=1)
    if not has_moments:
        return torch.stack([top.float(), *[best.float()] * 4], dim=1).tolist()
    gaps = (logits.float() - best[:, None]).clamp_(min=float(jit.LEAST_POWER))
    weights = gaps.exp()
    total = weights.sum(dim=1)
    means = [weights.mul_(gaps).sum(dim=1) / total for _ in range(2)]
    return torch.stack([top.float(), best.float(), total.log(), *means], dim=1).tolist()


def _likelihoods(
    logits: torch.Tensor, summaries: list[Summary], tokens: list[int], places: list[Place]
) -> Iterator[Likelihood | None]:
    own = [each.best for each in summaries]
    if any(token != each.top for token, each in zip(tokens, summaries, strict=True)):
        own = logits.gather(1, torch.tensor(tokens, device=logits.device)[:, None])[:, 0].tolist()
    others: list[Iterable[tuple[int, float]]] = [()] * len(places)
    if most := max(each.job.top_logprobs or 0 for each, _ in places):
        values, indices = logits.topk(min(most, logits.shape[1]))
        others = list(map(zip, indices.tolist(), values.tolist(), strict=True))
    for (sequence, at), summary, logit, best in zip(places, summaries, own, others, strict=True):
        job, shift = sequence.job, summary.best + summary.log_total
        variance = max(summary.mean_square_gap - summary.mean_gap**2, 0)
        yield (
            None
            if job.top_logprobs is None
            else Likelihood(
                logprob=logit - shift,
                entropy=summary.log_total - summary.mean_gap if job.moments or not at else None,
                is_top_choice=logit == summary.best,
                alternatives=tuple((token, each - shift) for token, each in islice(best, job.top_logprobs)),
                deviation=math.sqrt(variance) if job.moments else None,
            )
        )
