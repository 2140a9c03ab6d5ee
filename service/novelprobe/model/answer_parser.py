"""Sorts an answer's tokens into reasoning, content and tool calls, as they are generated."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from transformers.utils.chat_parsing import ResponseParser

from novelprobe.model.channels import Channel, Piece, ToolCall, channel_of
from novelprobe.model.tokenizer import Chat, ChatTokenizer, Prompt, as_chat

type Events = list[dict[str, Any]]

# A forced call has no marker of the model's own. `answer_grammar` has it written as a line of content.
FORCED_CALL = re.compile(r'\{"name": "([^"]+)", "arguments": (.*)\}')
MALFORMED = Piece("tool_calls", "", ())
PARSE_ERRORS = (ValueError, KeyError, TypeError, RecursionError)


class AnswerParser:
    def __init__(self, tokenizer: ChatTokenizer, prompt: Prompt, tokens: Sequence[int]) -> None:
        self._tokenizer = tokenizer
        self._stream = tokenizer.text_stream(tokens if isinstance(prompt, str) else ())
        self._chat = chat = Chat(()) if isinstance(prompt, str) else as_chat(prompt)
        self._forced_line = ""
        self._given = ""  # the end of the prompt, which the parser holds while it may begin a marker
        self._begun: set[Channel] = set()
        self.open_channel: Channel | None = None
        self.is_done = False  # the one call that was allowed has been made
        self._parser: ResponseParser | None = None

        may_call = bool(chat.tools) and not chat.form.must_call
        own = tokenizer.response_template
        fields = {name: each for name, each in own.fields.items() if may_call or name != "tool_calls"}
        self._template = replace(own, fields=fields)
        if chat.messages and any(field.open_re for field in fields.values()):
            # A prompt may have opened a channel. One that ends after a message has opened none.
            self._start(list(tokens) if chat.ending != "closed" else [])

    def add(self, token: int) -> tuple[str, list[Piece]]:
        """The token's own text, and what it adds to the channels. Text that may be a marker comes later."""
        text = self._stream.add(token)
        if not (parser := self._parser):
            return text, self._with_forced_calls([Piece("content", text)])
        pieces = self._parse(lambda: parser.feed([token]), self._tokenizer.special_tokens.get(token, ""))
        return text, self._with_forced_calls(pieces)

    def finish(self, is_whole: bool) -> list[Piece]:
        """What was still held. A call that was cut short is never ended."""
        parser = self._parser
        pieces = self._parse(lambda: parser.finalize()[1]) if parser else []
        pieces = self._with_forced_calls([*pieces, Piece("content", "\n" * self._chat.form.must_call)])
        return [piece for piece in pieces if is_whole or piece.calls is None]

    def _start(self, prefix: list[int]) -> None:
        tools: list[Any] = list(self._chat.tools)
        try:
            parser = ResponseParser(self._template, prefix, tools=tools, tokenizer=self._tokenizer.pretrained)
        except PARSE_ERRORS:  # the answer's given start holds a malformed call
            self._start([])
        else:
            self._parser, self.open_channel = parser, None
            self._parse(lambda: parser.initial_events)
            self._given, self.is_done = parser._buffer[parser._pos :], False

    def _parse(self, step: Callable[[], Events], special: str = "") -> list[Piece]:
        try:
            return list(self._pieces(step(), special))
        except PARSE_ERRORS:
            self._start([])
            return [MALFORMED]

    def _pieces(self, events: Events, special: str) -> Iterator[Piece]:
        for event in events:
            channel = channel_of(event["field"])
            self.open_channel = None if event["type"] == "region_close" else channel
            if event["type"] == "region_chunk":
                # A special token that marks nothing is no text, and nor is the gap after a marker.
                text, self._given = event["text"].removeprefix(self._given).removesuffix(special), ""
                if text := text if channel in self._begun else text.lstrip():
                    self._begun.add(channel)
                    yield Piece(channel, text)
            elif event["type"] == "region_close" and channel == "tool_calls":
                calls = event["value"] if isinstance(event["value"], list) else [event["value"]]
                made = tuple(_tool_call(call["function"]) for call in calls)
                self.is_done = bool(made) and not self._chat.form.parallel_calls
                yield Piece(channel, "", made[:1] if self.is_done else made)

    def _with_forced_calls(self, pieces: list[Piece]) -> list[Piece]:
        if not self._chat.form.must_call:
            return pieces
        return [each for piece in pieces for each in self._as_calls(piece)]

    def _as_calls(self, piece: Piece) -> Iterator[Piece]:
        if piece.channel != "content":
            yield piece
            return
        for part in re.split("(\n)", piece.text):
            if part != "\n":
                self._forced_line += part
                yield Piece("tool_calls", part)
            elif line := self._forced_line:
                self._forced_line, call = "", FORCED_CALL.fullmatch(line)
                yield Piece("tool_calls", "", (ToolCall(*call.groups()),)) if call else MALFORMED


def _tool_call(function: Any) -> ToolCall:
    if not isinstance(function, dict) or not isinstance(function["name"], str):
        raise ValueError("a call has no name")
    arguments = function.get("arguments", {})
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    # An escape in the model's JSON may have stood for half a character.
    return ToolCall(*(each.encode(errors="backslashreplace").decode() for each in (function["name"], text)))
