"""Cuts an answer at a stop string, the same way whether or not it is streamed."""

from collections.abc import Sequence


class StopScanner:
    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = [stop for stop in stops if stop]
        self._longest = max(map(len, self._stops), default=0)
        self._length = 0
        self._tail = ""
        self.cut: int | None = None  # where the answer ends, once a stop string has come

    def add(self, piece: str) -> None:
        recent = self._tail + piece
        self._length += len(piece)
        if found := [at for stop in self._stops if (at := recent.find(stop)) >= 0]:
            self.cut = self._length - len(recent) + min(found)
        candidates = (recent[at:] for at in range(max(len(recent) - self._longest, 0), len(recent)))
        self._tail = next(
            (tail for tail in candidates if any(stop.startswith(tail) for stop in self._stops)), ""
        )

    def cleared_length(self) -> int:
        """How much of the text can no longer turn out to be a stop string."""
        return self._length - len(self._tail) if self.cut is None else self.cut
