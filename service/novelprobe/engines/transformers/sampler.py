"""Picks the next tokens of a batch, on the model's device."""

import random
from collections import Counter

import torch
from llguidance import LLMatcher

from novelprobe.engines.grammar import allowed_tokens
from novelprobe.engines.protocol import MIN_TEMPERATURE, Sampling
from novelprobe.errors import RequestFailedError

NUCLEUS_GUESS = 256


class Sampler:
    """What one answer remembers between its tokens."""

    def __init__(self, settings: Sampling, prompt: tuple[int, ...], matcher: LLMatcher | None) -> None:
        self.settings = settings
        self._random = random.Random(settings.seed)
        self._draws: list[float] = []
        self._matcher = matcher
        self._counts: Counter[int] = Counter()
        self._seen = set(prompt) if settings.repetition_penalty != 1 else None
        self.depends_on_answer = bool(
            matcher or self._seen or settings.presence_penalty or settings.frequency_penalty
        )
        is_greedy = settings.temperature < MIN_TEMPERATURE
        self.takes_top = is_greedy and not (self.depends_on_answer or settings.logit_bias)

    def draw(self, place: int) -> float:
        """The number in (0, 1] for this token of the answer, whatever guesses and batch mates came by."""
        while len(self._draws) <= place:
            self._draws.append(1 - self._random.random())
        return self._draws[place]

    def adjust(self, logits: torch.Tensor) -> None:
        """Changes [vocabulary] in place. The order is vLLM's, and matters because one penalty scales."""
        settings = self.settings
        _shift(logits, dict(settings.logit_bias))
        if self._seen:
            seen = torch.tensor(list(self._seen | self._counts.keys()), device=logits.device)
            own, penalty = logits[seen], settings.repetition_penalty
            logits[seen] = torch.where(own > 0, own / penalty, own * penalty)
        if settings.presence_penalty or settings.frequency_penalty:
            presence, frequency = settings.presence_penalty, settings.frequency_penalty
            _shift(logits, {token: -presence - frequency * count for token, count in self._counts.items()})
        if self._matcher:
            allowed = torch.from_numpy(allowed_tokens(self._matcher, len(logits)))
            logits.masked_fill_(allowed.to(logits.device) == 0, -torch.inf)

    def accept(self, token: int) -> None:
        self._counts[token] += 1
        if self._matcher and not self._matcher.consume_token(token):
            raise RequestFailedError("The answer's format is too complex to follow.")


def sample(logits: torch.Tensor, samplers: list[tuple[Sampler, int]]) -> torch.Tensor:
    """Adjusted logits, [rows, vocabulary] -> [rows]. Each row has its sampler and its place in the answer."""
    rows = [row for row, (each, _) in enumerate(samplers) if each.settings.temperature >= MIN_TEMPERATURE]
    if len(rows) == len(samplers):
        return _draw(logits, samplers)
    tokens = logits.max(dim=1).indices
    if rows:
        tokens[rows] = _draw(logits[rows], [samplers[row] for row in rows])
    return tokens


def _shift(logits: torch.Tensor, shifts: dict[int, float]) -> None:
    if shifts:
        tokens = torch.tensor(list(shifts), device=logits.device)
        logits.index_add_(0, tokens, logits.new_tensor(list(shifts.values())))


def _draw(logits: torch.Tensor, samplers: list[tuple[Sampler, int]]) -> torch.Tensor:
    size, settings = logits.shape[1], [each.settings for each, _ in samplers]
    temperature, min_p, top_k, top_p, share = logits.new_tensor(
        [
            (each.temperature, each.min_p, max(0, min(each.top_k, size)), each.top_p, own.draw(place))
            for each, (own, place) in zip(settings, samplers, strict=True)
        ]
    ).T[:, :, None]
    weights = logits.sub_(logits.amax(dim=1, keepdim=True)).div_(temperature).exp_()  # the best has 1
    if any(each.min_p for each in settings):
        _drop_below(weights, min_p)
    if (most := max(min(each.top_k, size) for each in settings)) > 0:
        last = weights.topk(most).values.gather(1, (top_k.long() - 1).clamp(min=0))
        _drop_below(weights, last * (top_k > 0))
    if any(each.top_p < 1 for each in settings):
        _drop_below(weights, _nucleus_edge(weights, top_p))
    cumulative = weights.cumsum_(dim=1)
    return torch.searchsorted(cumulative, share * cumulative[:, -1:])[:, 0].clamp(max=size - 1)


def _nucleus_edge(weights: torch.Tensor, top_p: torch.Tensor) -> torch.Tensor:
    """The weight of the last token within top_p."""
    is_cut = top_p < 1
    mass = is_cut * top_p * weights.sum(dim=1, keepdim=True)
    # Sorting the whole vocabulary is slow, and the nucleus is nearly always small.
    best = weights.topk(min(NUCLEUS_GUESS, weights.shape[1])).values
    if (best.sum(dim=1, keepdim=True) < mass).any():
        best = weights.sort(descending=True).values
    last = (best.cumsum(dim=1)[:, :-1] < mass).sum(dim=1, keepdim=True)
    return best.gather(1, last) * is_cut


def _drop_below(weights: torch.Tensor, least: torch.Tensor) -> None:
    weights.masked_fill_(weights < least, 0)
