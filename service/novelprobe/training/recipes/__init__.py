"""The recipes of `novelprobe train`. This module is light, since `--help` reads it."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class TrainOptions:
    recipe: str
    references: list[Path]
    prompts: list[Path]
    texts: Path | None
    template: Path | None
    members: Path | None
    non_members: Path | None
    samples: int | None
    seed: int


# Each recipe's module here, and the file options that it reads. The module's `prepare(options)` reads those
# files before the model loads, and returns a `Trainer`.
_RECITATION = ("recitation.recipe", ("references", "prompts"))
RECIPES = {
    "recitation": _RECITATION,
    "verbatim": _RECITATION,
    "watch": _RECITATION,
    "icgpc": ("icgpc.recipe", ("texts", "template")),
    "membership": ("membership", ("texts", "members", "non_members")),
}
