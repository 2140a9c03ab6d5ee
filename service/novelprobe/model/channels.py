"""The parts of an answer."""

from typing import Literal, NamedTuple

type Channel = Literal["content", "reasoning", "tool_calls"]


class ToolCall(NamedTuple):
    name: str
    arguments: str  # as JSON


class Piece(NamedTuple):
    channel: Channel
    text: str
    # Ends a stretch of `tool_calls` with what it said. With no calls, it was malformed and is content.
    calls: tuple[ToolCall, ...] | None = None


def channel_of(field: str) -> Channel:
    """Response templates name their fields freely."""
    if field in ("reasoning", "reasoning_content", "thinking"):
        return "reasoning"
    return "tool_calls" if field == "tool_calls" else "content"
