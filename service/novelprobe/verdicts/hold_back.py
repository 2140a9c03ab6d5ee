"""Decides how much of a growing answer the client may see."""

from collections.abc import Sequence

from novelprobe.verdicts.watch import AnswerWatch


class HoldBack:
    """Keeps what may yet be a stop string and, in block mode, what may yet be flagged."""

    def __init__(self, watch: AnswerWatch, stops: Sequence[str], blocks: bool) -> None:
        self._watch, self._stops, self._blocks = watch, StopScanner(stops), blocks

    @property
    def is_stopped(self) -> bool:
        return self._stops.cut is not None

    @property
    def is_blocked(self) -> bool:
        return self._blocks and self._watch.is_flagged()

    def before_stop(self, piece: str) -> str:
        """Takes each new piece, and gives the part of it that the watch is to get."""
        self._stops.add(piece)
        return piece if self._stops.cut is None else piece[: max(self._stops.cut - len(self._watch.text), 0)]

    def cleared_length(self, is_final: bool = False) -> int:
        """How much of the text may be sent. Call it only while nothing is blocked."""
        cleared = self._stops.cleared_length()
        if is_final:
            return cleared if self.is_stopped else len(self._watch.text)
        return min(cleared, self._watch.cleared_length()) if self._blocks else cleared


class StopScanner:
    """Finds a stop string, the same way whether or not the answer is streamed."""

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
