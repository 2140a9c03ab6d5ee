"""Chooses the tokens of each step, within a token budget and the KV cache's size."""

from novelprobe.engines.transformers.prefix_tree import PrefixTree
from novelprobe.engines.transformers.sequence import Chunk, Sequence


class Scheduler:
    def __init__(self, capacity: int, step_tokens: int, share_prefixes: bool) -> None:
        self.tree = PrefixTree(capacity)
        self.waiting: list[Sequence] = []
        self.running: list[Sequence] = []
        self._step_tokens = step_tokens
        self._share_prefixes = share_prefixes

    def schedule(self) -> list[Chunk]:
        self._retire()
        while self._owed() > self.tree.available:
            self.waiting.insert(0, self._rewind(self.running.pop()))
        self._admit()

        chunks, budget = [], self._step_tokens
        for sequence, size in self._shares():
            self._skip_cached(sequence)
            start = len(sequence.slots)
            end = start + min(size, sequence.remaining, budget)
            for token in sequence.tokens[start:end]:
                self.tree.extend(sequence.slots, sequence.job.scope, token)
            if end > start:
                chunks.append(Chunk(sequence, start, end))
            budget -= end - start
        return chunks

    def forget_cache(self) -> None:
        """After a failed step, slots that it should have filled hold nothing."""
        for sequence in self.running:
            self._rewind(sequence)
        self.waiting[:0], self.running = self.running, []
        self.tree = PrefixTree(self.tree.capacity)

    def _shares(self) -> list[tuple[Sequence, int]]:
        """Shortest first, so that no verdict waits for a long prompt, and a share for the oldest."""
        if not self.running:
            return []
        oldest = next((each for each in self.running if not each.is_decoding), self.running[0])
        others = sorted(
            (each for each in self.running if each is not oldest), key=lambda each: each.remaining
        )
        step, least = self._step_tokens, self._step_tokens // 4
        spare = step - sum(each.remaining for each in others)
        shares = [(oldest, max(spare, least)), *((each, step) for each in others)]
        # A step answers when it ends, so a long prompt does not fill one that has a quick verdict in it.
        if any(each.remaining <= least and not each.is_decoding for each in self.running):
            return [(each, least if each.remaining > step else size) for each, size in shares]
        return shares

    def _admit(self) -> None:
        # Generations may take half of a step, which leaves the rest for prompts.
        free_generations = self._step_tokens // 2 - sum(each.is_generation for each in self.running)
        owed, is_short_of_room = self._owed(), False
        for sequence in list(self.waiting):
            if sequence.is_generation and (free_generations <= 0 or is_short_of_room):
                continue
            self._skip_cached(sequence)
            # Room for each running answer to grow keeps a newcomer from being preempted at once.
            if owed + sequence.remaining + 8 * len(self.running) > self.tree.available:
                self._rewind(sequence)
                # While it waits for answers to end, verdicts may pass it: they give their room back at once.
                is_short_of_room = any(each.is_generation for each in self.running)
                if is_short_of_room:
                    continue
                return
            self.waiting.remove(sequence)
            self.running.append(sequence)
            owed += sequence.remaining
            free_generations -= sequence.is_generation

    def _retire(self) -> None:
        # `finished` is also set from the event loop, so it is read once for each sequence.
        for sequence in [each for each in self.running if each.finished]:
            self.running.remove(self._rewind(sequence))
        self.waiting = [each for each in self.waiting if not each.finished]

    def _owed(self) -> int:
        return sum(each.remaining for each in self.running)

    def _skip_cached(self, sequence: Sequence) -> None:
        slots = sequence.slots
        while self._share_prefixes and len(slots) < sequence.reusable:
            if not self.tree.reuse(slots, sequence.job.scope, sequence.tokens[len(slots)]):
                return

    def _rewind(self, sequence: Sequence) -> Sequence:
        self.tree.release(sequence.slots)
        sequence.private_cache = None
        return sequence
