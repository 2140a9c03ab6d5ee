"""The parts of an answer."""

from typing import Literal, NamedTuple, TypeAlias

Channel: TypeAlias = Literal["content", "reasoning", "tool_calls"]

# Response templates name their fields freely. One that is not listed here is content.
FIELD_CHANNELS: dict[str, Channel] = {
    "reasoning": "reasoning",
    "reasoning_content": "reasoning",
    "thinking": "reasoning",
    "tool_calls": "tool_calls",
}


class ToolCall(NamedTuple):
    name: str
    arguments: str  # as JSON


class Piece(NamedTuple):
    channel: Channel
    text: str
    # Ends a stretch of `tool_calls` with what it said. With no calls, it was malformed and is content.
    calls: tuple[ToolCall, ...] | None = None
