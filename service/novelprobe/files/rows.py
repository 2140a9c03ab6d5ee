"""One record of a user's file, whatever container it came in."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Row:
    line: int  # or the row's position, in a container that has no lines
    cells: dict[str, Any]
    problem: str | None = None
    unit: str = "line"

    @property
    def place(self) -> str:
        return f"{self.unit} {self.line}"

    def find(self, names: Sequence[str]) -> Any:
        """The cell under the first of `names` that this row has, in any letter case."""
        by_name = {plain(name): value for name, value in self.cells.items()}
        return next((by_name[plain(name)] for name in names if plain(name) in by_name), None)


def plain(name: str) -> str:
    return name.strip().casefold()
