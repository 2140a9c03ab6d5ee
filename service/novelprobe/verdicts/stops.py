"""Ends an answer at a stop string."""

from collections.abc import Sequence


class StopScanner:
    """Finds a stop string, the same way whether or not the answer is streamed."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = [stop for stop in stops if stop]
        self._longest = max(map(len, self._stops), default=0)
        self._length = 0
        self._tail = ""
        self.cut: int | None = None  # where the answer ends, once a stop string has come

    def add(self, piece: str) -> str:
        """Gives the part of the piece that comes before any stop string."""
        recent, start = self._tail + piece, self._length
        self._length += len(piece)
        if not self._stops:
            return piece
        if found := [at for stop in self._stops if (at := recent.find(stop)) >= 0]:
            self.cut = self._length - len(recent) + min(found)
        candidates = (recent[at:] for at in range(max(len(recent) - self._longest, 0), len(recent)))
        self._tail = next(
            (tail for tail in candidates if any(stop.startswith(tail) for stop in self._stops)), ""
        )
        return piece if self.cut is None else piece[: max(self.cut - start, 0)]

    def cleared_length(self, is_final: bool = False) -> int:
        """How much of the text can no longer turn out to be a stop string."""
        if self.cut is not None:
            return self.cut
        return self._length if is_final else self._length - len(self._tail)
