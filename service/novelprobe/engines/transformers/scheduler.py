"""Chooses the tokens of each step, within a token budget and the KV cache's size. Scopes share both."""

from collections import Counter

from novelprobe.engines.transformers.prefix_tree import PrefixTree
from novelprobe.engines.transformers.sequence import Chunk, Sequence
from novelprobe.engines.transformers.shares import StepSize, divide_step


class Scheduler:
    def __init__(self, capacity: int, step: StepSize, is_batched: bool) -> None:
        self.tree = PrefixTree(capacity)
        self.waiting: list[Sequence] = []
        self.running: list[Sequence] = []
        self._step = step
        self._is_batched = is_batched  # otherwise a sequence's cache is its own, and cannot be cut
        self._steps = 0

    def schedule(self) -> list[Chunk]:
        self._steps += 1
        self._retire()
        while self._owed() > self.tree.available:
            self._preempt()
        self._admit()
        chunks = list(divide_step(self.running, self._step, self._take))
        return self._with_guesses(chunks) if self._is_batched else chunks

    def forget_cache(self) -> None:
        """After a failed step, slots that it should have filled hold nothing."""
        for sequence in self.running:
            self._rewind(sequence)
        self.waiting[:0], self.running = self.running, []
        self.tree = PrefixTree(self.tree.capacity)

    def _take(self, sequence: Sequence, work: int) -> Chunk:
        self._skip_cached(sequence)
        start = len(sequence.slots)
        end = start + min(max(work // self._step.cost(start), 1), sequence.remaining)
        for token in sequence.tokens[start:end]:
            self.tree.extend(sequence.slots, sequence.job.scope, token)
        sequence.last_step = self._steps
        return Chunk(sequence, start, end)

    def _with_guesses(self, chunks: list[Chunk]) -> list[Chunk]:
        step = self._step
        work = sum(each.size * step.cost(each.start) for each in chunks)
        is_shared = len({each.sequence.job.scope for each in chunks}) > 1  # then a long step hurts another
        spare = min(step.fixed - work * is_shared, step.most - work, self.tree.available - self._owed())
        for at, chunk in enumerate(chunks):
            sequence, cost = chunk.sequence, step.cost(chunk.start)
            if spare >= cost and chunk.size == 1 and not sequence.remaining:
                # A guess pays if it is likely to give a token for less work than this step's average.
                for token in (guess := sequence.guess(spare // cost, work / (work + step.fixed))):
                    self.tree.extend(sequence.slots, sequence.job.scope, token)
                chunks[at] = Chunk(sequence, chunk.start, chunk.end + len(guess), guess)
                spare -= len(guess) * cost
        return chunks

    def _admit(self) -> None:
        if not self.waiting:
            return
        generations = Counter(each.job.scope for each in self.running if each.is_generation)
        held, owed, is_short_of_room = self._held(), self._owed(), False
        for sequence in sorted(self.waiting, key=lambda each: held[each.job.scope]):
            scope = sequence.job.scope
            # Generations may take half of a step, which leaves the rest for prompts.
            if sequence.is_generation and (generations[scope] >= self._step.most // 2 or is_short_of_room):
                continue
            self._skip_cached(sequence)
            while not self._fits(sequence, owed) and max(held.values(), default=0) > held[scope] + len(
                sequence.tokens
            ):
                self._preempt()
                held, owed = self._held(), self._owed()
            if not self._fits(sequence, owed):
                self._rewind(sequence)
                # While it waits for answers to end, verdicts may pass it: they give their room back at once.
                is_short_of_room = any(each.is_generation for each in self.running)
                if is_short_of_room:
                    continue
                return
            self.waiting.remove(sequence)
            self.running.append(sequence)
            owed += sequence.remaining
            held[scope] += len(sequence.tokens)
            generations[scope] += sequence.is_generation

    def _fits(self, sequence: Sequence, owed: int) -> bool:
        """Room for each running answer to grow keeps a newcomer from being preempted at once."""
        return owed + sequence.remaining + 8 * len(self.running) <= self.tree.available

    def _preempt(self) -> None:
        """The scope that holds the most gives up its newest sequence."""
        ((scope, _),) = self._held().most_common(1)
        newest = next(each for each in reversed(self.running) if each.job.scope == scope)
        self.running.remove(newest)
        self.waiting.insert(0, self._rewind(newest))

    def _retire(self) -> None:
        # `finished` is also set from the event loop, so it is read once for each sequence.
        for sequence in list(self.running):
            if sequence.finished:
                self.running.remove(self._rewind(sequence))
            else:  # the slots of wrong guesses
                self.tree.release(sequence.slots, keep=len(sequence.tokens) - 1)
        self.waiting = [each for each in self.waiting if not each.finished]

    def _held(self) -> Counter[str]:
        held: Counter[str] = Counter()
        for sequence in self.running:
            held[sequence.job.scope] += len(sequence.tokens)
        return held

    def _owed(self) -> int:
        return sum(each.remaining for each in self.running)

    def _skip_cached(self, sequence: Sequence) -> None:
        slots = sequence.slots
        while self._is_batched and len(slots) < sequence.reusable:
            if not self.tree.reuse(slots, sequence.job.scope, sequence.tokens[len(slots)]):
                return

    def _rewind(self, sequence: Sequence) -> Sequence:
        self.tree.release(sequence.slots)
        sequence.private_cache = None
        return sequence
