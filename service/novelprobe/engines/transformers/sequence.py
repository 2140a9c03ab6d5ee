"""A job's progress through the engine."""

from dataclasses import dataclass
from typing import Any

from llguidance import LLMatcher

from novelprobe.engines.pooling import Pool
from novelprobe.engines.protocol import Job, Output
from novelprobe.engines.transformers.sampler import Sampler


class Sequence:
    def __init__(self, job: Job, matcher: LLMatcher | None = None) -> None:
        self.job = job
        # The last forced token predicts nothing that is read, so it is never computed.
        self.tokens = [*job.prompt, *job.forced_answer[:-1]]
        self.sampler = Sampler(job.sampling, job.prompt, matcher) if job.sampling else None
        self.is_generation = bool(job.sampling) and not (job.gate and job.gate.below)
        self.slots: list[int] = []  # one for each token computed so far
        self.next_read = len(job.prompt) - 1  # the first position whose state is still needed
        self.pool = Pool(job.prompt_readers, len(job.prompt)) if job.pooled else None
        self.private_cache: Any = None  # for models that cannot use the shared KV cache
        self.outputs: list[Output] = []
        self.finished = False

    @property
    def remaining(self) -> int:
        return len(self.tokens) - len(self.slots)

    @property
    def reusable(self) -> int:
        """How many positions may come from the prefix cache, which gives no states."""
        return 0 if self.pool else self.next_read

    @property
    def is_decoding(self) -> bool:
        return self.sampler is not None and self.remaining == 1 and len(self.tokens) > len(self.job.prompt)

    def finish(self, error: Exception | None = None) -> None:
        self.outputs.append(error)
        self.finished = True


@dataclass(frozen=True)
class Chunk:
    """The positions of one sequence that a step computes."""

    sequence: Sequence
    start: int
    end: int

    @property
    def read_positions(self) -> range:
        return range(max(self.start, self.sequence.next_read), self.end)

    @property
    def needs_logits(self) -> bool:
        job = self.sequence.job
        return job.sampling is not None or job.top_logprobs is not None
