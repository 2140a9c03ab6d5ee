"""Divides a step's work among scopes, and each scope's part among its sequences."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from novelprobe.engines.transformers.sequence import Chunk, Sequence


@dataclass(frozen=True)
class StepSize:
    """A unit of work is one token with a short context."""

    most: int
    fixed: int = 0  # what any step costs beyond its work, because it must read every weight
    context_per_unit: int = 1 << 30  # attending to this many tokens costs another unit

    def cost(self, position: int) -> int:
        return 1 + position // self.context_per_unit

    def demand(self, sequences: list[Sequence]) -> int:
        return sum(each.remaining * self.cost(len(each.slots)) for each in sequences)


def divide_step(
    running: list[Sequence], step: StepSize, take: Callable[[Sequence, int], Chunk]
) -> Iterator[Chunk]:
    """`take` makes a sequence's next chunk, of at most so much work."""
    scopes: defaultdict[str, list[Sequence]] = defaultdict(list)
    for sequence in running:
        scopes[sequence.job.scope].append(sequence)
    left, queues = step.most, sorted(scopes.values(), key=step.demand)
    # A step lasts as long as all its work takes, so no scope adds much more than the lightest.
    most = max(step.demand(queues[0]), step.fixed, len(queues)) if len(queues) > 1 else left
    for at, own in enumerate(queues):
        budget = max(min(most, left // (len(queues) - at)), 1)
        for sequence, share in _shares(own, budget, step):
            if budget <= 0:
                break
            yield (chunk := take(sequence, min(share, budget)))
            spent = chunk.size * step.cost(chunk.start)
            budget, left = budget - spent, left - spent


def _shares(sequences: list[Sequence], budget: int, step: StepSize) -> list[tuple[Sequence, int]]:
    """Shortest first, so that no verdict waits for a long prompt, and a share for the oldest prompt."""
    prompts = [each for each in sequences if not each.is_decoding]
    others = [each for each in sequences if each not in prompts[:1]]
    others.sort(key=lambda each: (each.remaining, each.last_step))
    least = max(budget // 4, 1)
    shares = [(oldest, max(budget - step.demand(others), least)) for oldest in prompts[:1]]
    shares += [(each, budget) for each in others]
    # A step answers when it ends, so a long prompt does not fill one that has a quick verdict in it.
    if any(each.remaining <= least for each in prompts):
        return [(each, least if each.remaining > budget else size) for each, size in shares]
    return shares
