"""What an answer was found to recite."""

from dataclasses import dataclass

from novelprobe.probes.manifest import Memory


@dataclass(frozen=True)
class Recitation:
    start: int
    end: int
    words: int
    source: str
    family: str
    collection: str
    memory: Memory
    is_held_out: bool = False  # its work is kept for `evaluate`
