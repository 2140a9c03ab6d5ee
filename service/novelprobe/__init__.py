"""Tells, from an LLM's hidden states, whether its answer is memorized or novel."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from novelprobe.client import Client

__all__ = ["Client"]


def __getattr__(name: str) -> object:
    """Every module of the package imports this one, so the client loads only when it is asked for."""
    if name != "Client":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from novelprobe.client import Client

    return Client
