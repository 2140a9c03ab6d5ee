"""Picks the next token, and says how likely a token was."""

import math
import random
from collections import Counter

import torch

from novelprobe.engines.protocol import MIN_TEMPERATURE, Job, Likelihood, Sampling

NUCLEUS_GUESS = 256
LOG_HALF = math.log(0.5)


class Sampler:
    def __init__(self, settings: Sampling) -> None:
        self._settings = settings
        self._random = random.Random(settings.seed)
        self._counts: Counter[int] = Counter()

    def sample(self, logits: torch.Tensor) -> int:
        """logits: [vocabulary], on the CPU"""
        logits = self._adjusted(logits)
        if self._settings.temperature < MIN_TEMPERATURE:
            token = int(logits.numpy().argmax())
        else:
            token = self._draw(torch.softmax(logits / self._settings.temperature, dim=0))
        self._counts[token] += 1
        return token

    def _adjusted(self, logits: torch.Tensor) -> torch.Tensor:
        settings = self._settings
        shifts = dict(settings.logit_bias)
        if settings.presence_penalty or settings.frequency_penalty:
            for token, count in self._counts.items():
                penalty = settings.presence_penalty + settings.frequency_penalty * count
                shifts[token] = shifts.get(token, 0.0) - penalty
        if not shifts:
            return logits
        return logits.index_add(0, torch.tensor(list(shifts)), logits.new_tensor(list(shifts.values())))

    def _draw(self, probabilities: torch.Tensor) -> int:
        top_p = self._settings.top_p
        if top_p >= 1:
            return self._pick(probabilities.cumsum(0))
        # Sorting the whole vocabulary is slow, and the nucleus is nearly always small.
        best = probabilities.topk(min(NUCLEUS_GUESS, len(probabilities)))
        values, tokens = best if best.values.sum() >= top_p else probabilities.sort(descending=True)
        cumulative = values.cumsum(0)
        return int(tokens[self._pick(cumulative[: int((cumulative < top_p).sum()) + 1])])

    def _pick(self, cumulative: torch.Tensor) -> int:
        return int(torch.searchsorted(cumulative, (1 - self._random.random()) * cumulative[-1]))


def likelihood_of(token: int, logprobs: torch.Tensor, job: Job, is_first: bool) -> Likelihood:
    row = logprobs.numpy()
    best = logprobs.topk(job.top_logprobs).indices.tolist() if job.top_logprobs else []
    entropy = deviation = None
    if is_first or job.moments:
        probabilities = logprobs.exp()
        entropy = float(-(probabilities * logprobs).nansum())
        if job.moments:
            deviation = float((probabilities * (logprobs + entropy).square()).nansum().sqrt())
    return Likelihood(
        logprob=float(row[token]),
        entropy=entropy,
        deviation=deviation,
        is_top_choice=bool(row[token] > LOG_HALF or row[token] == row.max()),
        alternatives=tuple((each, float(row[each])) for each in best),
    )
