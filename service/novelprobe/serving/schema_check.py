"""Tells whether redacted JSON still fits its schema, by the grammar that the model is held to."""

import asyncio
from collections.abc import Mapping
from typing import Any

from llguidance import LLMatcher, LLTokenizer

from novelprobe.engines.grammar import LIMITS
from novelprobe.errors import InputError
from novelprobe.model.channels import Piece, ToolCall
from novelprobe.model.grammar import answer_grammar
from novelprobe.model.tokenizer import AnswerForm, Chat, ChatTokenizer


class SchemaCheck:
    def __init__(self, tokenizer: ChatTokenizer, chat: Chat) -> None:
        self._tokenizer, self._chat = tokenizer, chat
        self._unchecked: list[str] = []  # content needs no check until some of it has changed
        self._content: LLMatcher | None = None

    async def passes(self, written: Piece, redacted: Piece, is_flagged: bool) -> bool:
        """Takes each piece in turn. `is_flagged` if a span was removed from its channel just now."""
        if written.calls and redacted.calls and is_flagged:
            pairs = zip(written.calls, redacted.calls, strict=True)
            return all([await asyncio.to_thread(self._call_passes, *pair) for pair in pairs])
        if written.channel != "content" or (schema := self._chat.form.schema) is None:
            return True
        self._unchecked.append(redacted.text)
        if not self._content:
            if redacted == written:
                return True
            self._content = await asyncio.to_thread(self._matcher, schema)
        text, self._unchecked = "".join(self._unchecked), []
        return self._content.consume_tokens(list(text.encode()))

    def _call_passes(self, written: ToolCall, redacted: ToolCall) -> bool:
        """A name that is no tool's may be the recitation. Arguments that never fitted lose nothing."""
        for function in (tool["function"] for tool in self._chat.tools):
            if function["name"] == written.name:
                schema = {"type": "object"} | function["parameters"]
                return self._fits(schema, redacted.arguments) or not self._fits(schema, written.arguments)
        return False

    def _fits(self, schema: Mapping[str, Any], text: str) -> bool:
        try:
            matcher = self._matcher(schema)
        except InputError:  # a tool that was never forced may have a schema that no grammar can hold
            return False
        return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()

    def _matcher(self, schema: Mapping[str, Any]) -> LLMatcher:
        grammar = answer_grammar(self._tokenizer, Chat((), form=AnswerForm(schema)), "content") or ""
        return LLMatcher(
            LLTokenizer("byte"), LLMatcher.grammar_from_lark(grammar), log_level=0, limits=LIMITS
        )
