"""The watch reads an answer as one text. This knows which channel each stretch of it belongs to."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from novelprobe.model.channels import Channel, Piece, ToolCall
from novelprobe.references.words import split_words
from novelprobe.verdicts.audit import Span


@dataclass
class Segment:
    channel: Channel
    start: int
    end: int
    calls: tuple[ToolCall, ...] | None = None  # once a stretch of `tool_calls` has ended


class Segments:
    def __init__(self) -> None:
        self._all: list[Segment] = []
        self._length = 0
        self._ends_in_word = False
        self._sent = 0  # how many segments have been wholly released
        self.released = 0  # in characters

    def __len__(self) -> int:
        return len(self._all)

    def add(self, pieces: Iterable[Piece]) -> str:
        """The text for the watch. A space that belongs to no channel keeps two channels' words apart."""
        text = ""
        for piece in pieces:
            if not (piece.text or piece.calls):
                if piece.calls is not None and self._is_open("tool_calls"):
                    self._all[-1].channel, self._all[-1].calls = "content", ()
                continue
            if not self._is_open(piece.channel):
                text += " " * self._ends_in_word
                self._all.append(Segment(piece.channel, self._length + len(text), 0))
            text += piece.text
            self._all[-1].end, self._all[-1].calls = self._length + len(text), piece.calls
            self._ends_in_word = not text[-1].isspace() if text else self._ends_in_word
        self._length += len(text)
        return text

    def release(self, text: str, cleared: int) -> list[Piece]:
        """What has not yet been released of `text[:cleared]`. A call is released whole or not at all."""
        pieces = []
        for segment in self._all[self._sent :]:
            is_whole = segment.end <= cleared and (segment.calls is not None or segment is not self._all[-1])
            if segment.channel == "tool_calls" and not (is_whole and segment.calls):
                break
            start, end = max(segment.start, self.released), min(segment.end, cleared)
            if start < end or segment.calls:
                pieces.append(Piece(segment.channel, text[start:end], segment.calls or None))
                self.released = end
            if not is_whole:
                break
            self._sent += 1
        return pieces

    def locate(self, text: str, spans: list[Span]) -> list[Span]:
        """Spans within what the client has of each channel. One that was withheld marks the cut."""
        located, before = [], Counter[Channel]()
        for at, segment in enumerate(self._all):
            length = max(min(segment.end, self.released) - segment.start, 0)
            arguments = "".join(call.arguments for call in segment.calls or () if at < self._sent)
            length = len(arguments) if segment.channel == "tool_calls" else length
            for span in spans:
                if span.start < segment.end and span.end > segment.start:
                    edges = (span.start - segment.start, span.end - segment.start)
                    if segment.channel == "tool_calls":
                        edges = _in_arguments(text[segment.start : segment.end], arguments, *edges)
                    start, end = (before[segment.channel] + min(max(edge, 0), length) for edge in edges)
                    located.append(
                        span.model_copy(update={"start": start, "end": end, "channel": segment.channel})
                    )
            before[segment.channel] += length
        return located

    def _is_open(self, channel: Channel) -> bool:
        return bool(self._all) and self._all[-1].channel == channel and self._all[-1].calls is None


def _in_arguments(written: str, arguments: str, start: int, end: int) -> tuple[int, int]:
    """Where a stretch of a call, as the model wrote it, lies in the JSON that was made of it."""
    if (origin := written.find(arguments)) >= 0:
        return start - origin, end - origin
    # With other spacing or escapes, the words are still the same. Failing that, all of it is meant.
    theirs, ours = split_words(written), split_words(arguments)
    first, misaligned = divmod(theirs.hashes.tobytes().find(ours.hashes.tobytes()), ours.hashes.itemsize)
    if misaligned or first < 0:
        return 0, len(arguments)
    pairs = list(zip(theirs.bounds[first:], ours.bounds, strict=False))
    # Numbers are not words, so an edge that is not a word's reaches as far as the next word outside.
    starts = [own[side] for word, own in pairs for side in (0, 1) if word[side] <= start]
    ends = [own[side] for word, own in pairs for side in (0, 1) if word[side] >= end]
    return max(starts, default=0), min(ends, default=len(arguments))
