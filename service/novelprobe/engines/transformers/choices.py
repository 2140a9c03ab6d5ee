"""Chooses a step's tokens and says how likely they were. Only a few numbers a row leave the device."""

import math
from collections.abc import Iterator
from typing import TypeAlias

import structlog
import torch

from novelprobe.engines.protocol import Likelihood
from novelprobe.engines.transformers.sampler import sample
from novelprobe.engines.transformers.sequence import Sequence
from novelprobe.errors import RequestFailedError

log = structlog.get_logger()

# Several float32 copies of this many rows of logits exist at once.
BLOCK_ROWS = 256

Place: TypeAlias = tuple[Sequence, int]  # which token of whose answer
Choice: TypeAlias = tuple[int, Likelihood | None] | RequestFailedError


def choose(logits: torch.Tensor, places: list[Place]) -> Iterator[Choice]:
    """logits: [places, vocabulary], which this overwrites"""
    for first in range(0, len(places), BLOCK_ROWS):
        block = slice(first, first + BLOCK_ROWS)
        yield from _choose_block(logits[block].float(), places[block])


def _choose_block(logits: torch.Tensor, places: list[Place]) -> list[Choice]:
    not_numbers = "The model's probabilities are not numbers, so there is no verdict."
    finite = logits.amax(dim=1).isfinite().tolist()
    failures = {row: RequestFailedError(not_numbers) for row, is_finite in enumerate(finite) if not is_finite}
    tokens = [each.job.forced_answer[at] if each.job.forced_answer else 0 for each, at in places]
    failures |= {row: RequestFailedError() for row, token in enumerate(tokens) if token >= logits.shape[1]}

    if samplers := {row: each.sampler for row, (each, _) in enumerate(places) if each.sampler}:
        adjusted = torch.stack([logits[row] for row in samplers])
        for (row, sampler), row_logits in zip(samplers.items(), adjusted, strict=True):
            try:
                sampler.adjust(row_logits)
            except Exception:
                log.exception("Sampling failed on a request")
                failures[row] = RequestFailedError()
        for row, token in zip(samplers, sample(adjusted, list(samplers.values())).tolist(), strict=True):
            tokens[row] = token

    tokens = [0 if row in failures else token for row, token in enumerate(tokens)]
    pairs = zip(tokens, _likelihoods(logits, tokens, places), strict=True)
    return [failures.get(row, pair) for row, pair in enumerate(pairs)]


def _likelihoods(logits: torch.Tensor, tokens: list[int], places: list[Place]) -> list[Likelihood | None]:
    counts = {row: each.job.top_logprobs for row, (each, _) in enumerate(places)}
    if all(count is None for count in counts.values()):
        return [None] * len(places)
    logprobs = torch.log_softmax(logits, dim=1, out=logits)
    chosen = logprobs.gather(1, torch.tensor(tokens, device=logits.device)[:, None])[:, 0]
    own, is_top = chosen.tolist(), (chosen == logprobs.amax(dim=1)).tolist()
    best = logprobs.topk(min(max(count or 0 for count in counts.values()), logits.shape[1]))
    best_tokens, best_logprobs = best.indices.tolist(), best.values.tolist()
    moments = _moments(logprobs, [row for row, (each, at) in enumerate(places) if each.job.moments or not at])
    likelihoods: list[Likelihood | None] = []
    for row, count in counts.items():
        entropy, deviation = moments.get(row, (None, None))
        alternatives = tuple(zip(best_tokens[row][:count], best_logprobs[row], strict=False))
        deviation = deviation if places[row][0].job.moments else None
        likelihood = Likelihood(own[row], entropy, is_top[row], alternatives, deviation)
        likelihoods.append(None if count is None else likelihood)
    return likelihoods


def _moments(logprobs: torch.Tensor, rows: list[int]) -> dict[int, tuple[float, float]]:
    """The entropy at each of these rows, and the deviation of the log-probability there."""
    if not rows:
        return {}
    logprobs = logprobs.index_select(0, torch.tensor(rows, dtype=torch.long, device=logprobs.device))
    probabilities = logprobs.exp()
    entropy = -(probabilities * logprobs).nansum(dim=1)
    variance = (probabilities * (logprobs + entropy[:, None]).square()).nansum(dim=1)
    return dict(zip(rows, zip(entropy.tolist(), map(math.sqrt, variance.tolist()), strict=True), strict=True))
