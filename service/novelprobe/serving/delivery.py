"""What the client gets of an answer: each channel's cleared text, less what was removed, with its tokens."""

from collections import deque
from dataclasses import dataclass, field, replace

from novelprobe.engines.protocol import Token
from novelprobe.model.channels import Channel, Piece, ToolCall
from novelprobe.model.tokenizer import Chat, ChatTokenizer
from novelprobe.serving.schema_check import SchemaCheck
from novelprobe.verdicts.audit import Span
from novelprobe.verdicts.redactor import Redactor
from novelprobe.verdicts.segments import Segments
from novelprobe.verdicts.spans import moved, outside

FOLLOWING = 512  # characters: enough to see the end of a key, or of a value that the schema gives


@dataclass(frozen=True)
class WrittenToken:
    token: Token
    start: int
    text: str


@dataclass(frozen=True)
class Released:
    channel: Channel
    text: str  # of calls, as the model wrote them, unless they were redacted
    calls: tuple[ToolCall, ...] = ()
    tokens: list[WrittenToken] = field(default_factory=list)  # those that are now wholly released
    spans: list[Span] | None = None  # of all the text released so far
    generated: int = 0  # how many tokens the answer had when this was released


class Delivery:
    def __init__(self, tokenizer: ChatTokenizer, chat: Chat, marker: str) -> None:
        self.segments = Segments()
        self._redactor, self._schema = Redactor(marker, chat), SchemaCheck(tokenizer, chat)
        self._held: deque[tuple[int, WrittenToken]] = deque()  # each with the length that releases it
        self._textless: list[WrittenToken] = []  # their text comes with a later token's
        self._removed: list[Span] = []
        self._lengths: dict[Channel, int] = {"content": 0, "reasoning": 0, "tool_calls": 0}
        self.token_count = 0
        self.has_called = False
        self.breaks_schema = False

    @property
    def is_redacted(self) -> bool:
        return bool(self._markers())

    def hold(self, token: WrittenToken, end: int) -> None:
        self.token_count += 1
        self._textless.append(token)
        if end > token.start:
            self._hold_textless(end)

    async def release(self, text: str, cleared: int, removed: list[Span], is_final: bool) -> list[Released]:
        """A span of `removed` is released whole, so that it gets one marker."""
        start = self.segments.released
        if removed := removed[len(self._removed) :]:
            cut = (span.start for span in removed if span.start < cleared < span.end and not is_final)
            cleared = min(cut, default=cleared)
        pieces = self.segments.release(text, cleared)
        if not (pieces or is_final):
            return []
        end = self.segments.released
        removed = [span for span in removed if span.start < end]
        self._removed += [span for span in removed if span.end <= end]
        touched = [moved(span, max(span.start, start), min(span.end, end)) for span in removed]
        located = self.segments.locate(text, touched) if touched else []
        released = await self._redact(pieces, located, text[end : end + FOLLOWING])
        if self.breaks_schema:
            return released
        if is_final:
            self._hold_textless(len(text))
        tokens = self._tokens(end, removed)
        released = released or [
            Released("content", "", generated=self.token_count)
        ]  # the last tokens may have no text
        # A call's tokens need not spell its arguments, so all of them go if any might have been removed.
        if not any(span.channel == "tool_calls" for span in located):
            released[-1].tokens.extend(tokens)
        return released

    def locate(self, text: str, found: list[Span], removed: list[Span]) -> list[Span]:
        """The markers, and whatever else was found, in the client's text."""
        gone = [moved(span, span.start, min(span.end, self.segments.released)) for span in removed]
        gone = [span for span in gone if span.start < span.end]
        others = self.segments.locate(text, [part for span in found for part in outside(span, gone, text)])
        shifted = [
            moved(span, *(self._position(span, at) for at in (span.start, span.end))) for span in others
        ]
        if not (markers := self._markers()):
            return shifted
        channels = ["reasoning", "content", "tool_calls"]
        return sorted([*markers, *shifted], key=lambda span: (channels.index(span.channel), span.start))

    async def _redact(self, pieces: list[Piece], removed: list[Span], following: str) -> list[Released]:
        released = []
        for written in pieces:
            piece = self._redactor.apply(written, removed, following)
            is_flagged = any(span.channel == piece.channel for span in removed)
            if not await self._schema.passes(written, piece, is_flagged):
                self.breaks_schema = True
                break
            texts = [call.arguments for call in piece.calls] if piece.calls else [piece.text]
            self._lengths[piece.channel] += sum(map(len, texts))
            self.has_called |= bool(piece.calls)
            released.append(
                Released(piece.channel, piece.text, piece.calls or (), generated=self.token_count)
            )
        return released

    def _hold_textless(self, end: int) -> None:
        self._held += [(end, token) for token in self._textless]
        self._textless.clear()

    def _tokens(self, length: int, removed: list[Span]) -> list[WrittenToken]:
        """A token may have been waiting for its end since an earlier span was removed."""
        tokens, removed = [], [*self._removed[-len(removed) - 1 :], *removed]
        while self._held and self._held[0][0] <= length:
            end, token = self._held.popleft()
            if not removed:
                tokens.append(token)
            elif not any(span.start < end and token.start < span.end for span in removed):
                tokens.append(replace(token, start=self._redactor.position("content", token.start)))
        return tokens

    def _markers(self) -> list[Span]:
        """Those that were delivered: a piece that broke its schema was not."""
        return [span for span in self._redactor.markers() if span.end <= self._lengths[span.channel]]

    def _position(self, span: Span, written: int) -> int:
        return min(self._redactor.position(span.channel, written), self._lengths[span.channel])
