"""Gives each distinct (prefix, token) one slot of the KV cache, and evicts the least recently used."""

from collections import OrderedDict
from collections.abc import MutableSequence

# A first token hangs from its scope's name, any other from the slot of the token before it.
type Edge = tuple[int | str, int]


class PrefixTree:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._slot_of: dict[Edge, int] = {}
        self._users = [0] * capacity
        self._unused = list(reversed(range(capacity)))
        self._idle: OrderedDict[int, None] = OrderedDict()
        self._edge_of: dict[int, Edge] = {}

    @property
    def available(self) -> int:
        return len(self._unused) + len(self._idle)

    def reuse(self, path: MutableSequence[int], scope: str, token: int) -> bool:
        """Extends `path` if the token is already cached after it."""
        slot = self._slot_of.get((path[-1] if path else scope, token))
        if slot is None:
            return False
        self._idle.pop(slot, None)
        self._users[slot] += 1
        path.append(slot)
        return True

    def extend(self, path: MutableSequence[int], scope: str, token: int) -> None:
        """Extends `path` by a slot that the caller must fill in this step."""
        if self.reuse(path, scope, token):
            return
        if self._unused:
            slot = self._unused.pop()
        else:
            slot, _ = self._idle.popitem(last=False)
            del self._slot_of[self._edge_of[slot]]
        edge = (path[-1] if path else scope, token)
        self._slot_of[edge], self._edge_of[slot], self._users[slot] = slot, edge, 1
        path.append(slot)

    def release(self, path: MutableSequence[int], keep: int = 0) -> None:
        # Last token first, so that a slot is never evicted before those that hang from it.
        while len(path) > keep:
            slot = path.pop()
            self._users[slot] -= 1
            if not self._users[slot]:
                self._idle[slot] = None
