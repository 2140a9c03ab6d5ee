"""A job's progress through the engine."""

from array import array
from dataclasses import dataclass
from typing import Any

from llguidance import LLMatcher

from novelprobe.engines.pooling import Pool
from novelprobe.engines.protocol import Job, Output
from novelprobe.engines.transformers.guesses import Guesser
from novelprobe.engines.transformers.sampler import Sampler


class Sequence:
    def __init__(self, job: Job, matcher: LLMatcher | None = None) -> None:
        self.job = job
        # The last forced token predicts nothing that is read, so it is never computed.
        self.tokens = [*job.prompt, *job.forced_answer[:-1]]
        self.sampler = Sampler(job.sampling, job.prompt, matcher) if job.sampling else None
        self._guesser = Guesser()
        self.is_generation = bool(job.sampling) and not (job.gate and job.gate.below)
        self.slots = array("I")  # one for each token computed so far
        self.next_read = len(job.prompt) - 1  # the first position whose state is still needed
        readers = filter(None, (*job.prompt_readers, job.token_reader))
        self.layers = {layer for reader in readers for layer in reader.layers}
        self.pool = Pool(job.prompt_readers, len(job.prompt)) if job.pooled else None
        self.private_cache: Any = None  # for models that cannot use the shared KV cache
        self.outputs: list[Output] = []
        self.finished = False
        self.last_step = 0  # the newest that it took part in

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

    def guess(self, most: int, least_chance: float) -> tuple[int, ...]:
        if not self.sampler or self.sampler.depends_on_answer or len(self.tokens) == len(self.job.prompt):
            return ()
        left = len(self.job.prompt) + self.sampler.settings.max_tokens - len(self.tokens)
        return self._guesser.guess(self.tokens, min(most, left - 1), least_chance)

    def finish(self, error: Exception | None = None) -> None:
        self.outputs.append(error)
        self.finished = True


@dataclass(frozen=True)
class Chunk:
    """The positions of one sequence that a step computes."""

    sequence: Sequence
    start: int
    end: int
    guess: tuple[int, ...] = ()  # its last tokens, which stand only if the model goes on to choose them

    @property
    def size(self) -> int:
        return self.end - self.start

    @property
    def tokens(self) -> list[int]:
        return [*self.sequence.tokens[self.start : self.end - len(self.guess)], *self.guess]

    @property
    def read_positions(self) -> range:
        return range(max(self.start, self.sequence.next_read), self.end)

    @property
    def needs_logits(self) -> bool:
        job = self.sequence.job
        return job.sampling is not None or job.top_logprobs is not None
