"""Puts the marker in place of what was removed, a piece at a time, and knows where everything then lies."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property

from novelprobe.model.channels import Channel, Piece
from novelprobe.model.tokenizer import Chat
from novelprobe.verdicts.audit import Span
from novelprobe.verdicts.edits import Edit, json_edits
from novelprobe.verdicts.spans import moved


class Redactor:
    """Its spans and edits count in each channel's text as the model wrote it."""

    def __init__(self, marker: str, chat: Chat) -> None:
        self._marker, self._chat = marker, chat
        self._edits: dict[Channel, list[Edit]] = defaultdict(list)
        self._lengths = Counter[Channel]()
        self._json: list[str] = []  # the content so far, if it is held to a schema

    def apply(self, piece: Piece, removed: list[Span], following: str) -> Piece:
        """`following` is what the model wrote next, which tells a key from a value."""
        if not piece.calls:
            return Piece(piece.channel, self._redact(piece.channel, piece.text, removed, following))
        calls = [
            call._replace(arguments=self._redact("tool_calls", call.arguments, removed, ""))
            for call in piece.calls
        ]
        if (redacted := tuple(calls)) == piece.calls:
            return piece
        return Piece("tool_calls", "".join(call.arguments for call in redacted), redacted)

    def markers(self) -> Iterator[Span]:
        for edits in self._edits.values():
            growth = 0
            for edit in edits:
                start = edit.start + growth + len(edit.before)
                yield moved(edit.span, start, start + len(edit.marker))
                growth += len(edit.text) - (edit.end - edit.start)

    def position(self, channel: Channel, written: int) -> int:
        """Where a place in the model's text lies in the client's."""
        return written + sum(
            len(edit.text) - (min(edit.end, written) - edit.start)
            for edit in self._edits[channel]
            if edit.start < written
        )

    def _redact(self, channel: Channel, text: str, removed: list[Span], following: str) -> str:
        start, edits = self._lengths[channel], self._edits[channel]
        end = self._lengths[channel] = start + len(text)
        if is_json := channel == "content" and self._chat.form.schema is not None:
            self._json.append(text)
        if not (removed or edits):
            return text
        # An edit of the piece before may reach into this one.
        done, known = max(start, edits[-1].end if edits else 0), len(edits)
        for whole in removed:
            span = moved(whole, max(whole.start, start, edits[-1].end if edits else 0), min(whole.end, end))
            if span.channel != channel or span.start >= span.end:
                continue
            if is_json:
                edits += self._in_json("".join(self._json) + following, 0, span)
            elif channel == "tool_calls":
                edits += self._in_json(text, start, span)
            else:
                edits.append(Edit(span.start, span.end, span, self._marker))
        parts = []
        for edit in edits[known:]:
            parts += [text[done - start : max(edit.start - start, 0)], edit.text]
            done = edit.end
        return "".join([*parts, text[done - start :]])

    def _in_json(self, text: str, origin: int, span: Span) -> list[Edit]:
        inside, earlier = moved(span, span.start - origin, span.end - origin), len(self._edits[span.channel])
        return [
            edit._replace(start=origin + edit.start, end=origin + edit.end)
            for edit in json_edits(text, inside, self._marker, self._given, earlier)
        ]

    @cached_property
    def _given(self) -> set[str]:
        """The names and values that the request's schemas hold."""
        return set(_literals([self._chat.form.schema, *self._chat.tools]))


def _literals(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for each in value:
            yield from _literals(each)
    else:
        yield value if isinstance(value, str) else json.dumps(value)
