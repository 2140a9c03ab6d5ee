"""Counts the tokens of the request at hand, wherever they are read or written."""

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class Usage:
    charge: Callable[[int], None]
    texts: set[Hashable] = field(default_factory=set)


current_usage: ContextVar[Usage | None] = ContextVar("usage", default=None)


def count_tokens(tokens: int, text: Hashable | None = None) -> None:
    """An audit reads a `text` several times, and it counts once."""
    if (usage := current_usage.get()) and text not in usage.texts:
        usage.charge(tokens)
        if text is not None:
            usage.texts.add(text)


def count_afresh() -> None:
    """For a task that takes one input of a batch: its texts count even if another input has them too."""
    if usage := current_usage.get():
        current_usage.set(Usage(usage.charge))
