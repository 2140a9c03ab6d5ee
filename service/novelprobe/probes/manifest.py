"""A bundle's manifest.json: what the probe reads, and which model it belongs to."""

import json
import math
from collections.abc import Collection
from pathlib import Path
from typing import Literal, Self, get_args

from pydantic import BaseModel, Field, ValidationError, model_validator

from novelprobe.errors import InputError, first_problem

FORMAT_VERSION = 1
MANIFEST_FILE = "manifest.json"
NETWORK_FILE = "probe.onnx"
CARD_FILE = "CARD.md"
CAUTIOUS_DRAFT_THRESHOLD = 0.005  # for a bundle whose training measured none


type Kind = Literal["prompt", "token", "membership", "classifier"]
# The field that a manifest of each kind must fill.
REQUIRED_FIELDS: dict[Kind, str] = {"classifier": "labels", "membership": "wrapper", "token": "window"}
type Memory = Literal["famous works", "private documents", "records"]
MEMORIES: tuple[Memory, ...] = get_args(Memory.__value__)


class Window(BaseModel):
    """Turns the mean of a few consecutive token scores into the probability that an answer recites."""

    tokens: int = Field(ge=1)
    slope: float = Field(gt=0)
    intercept: float

    def probability(self, mean: float) -> float:
        return 0.5 + 0.5 * math.tanh((self.slope * log_odds(mean) + self.intercept) / 2)


def log_odds(probability: float) -> float:
    clipped = min(max(probability, 1e-6), 1 - 1e-6)
    return math.log(clipped / (1 - clipped))


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    name: str = Field(pattern=r"^[a-z][a-z0-9_-]*$")
    kind: Kind
    model: str
    weights_fingerprint: str
    template_fingerprint: str
    dtype: Literal["float32", "bfloat16", "float16"] | None  # None for a classifier on its embedder's default
    layers: tuple[int, ...]  # empty for a classifier of another embedder's vectors, which cannot be served
    threshold: float = Field(ge=0, le=1)
    # Where a later stage can still stop the answer, a prompt is refused only from this score up.
    sure_threshold: float | None = Field(None, ge=0, le=1)
    draft_threshold: float | None = Field(None, ge=0, le=1)
    window: Window | None = None
    wrapper: str | None = Field(None, pattern=r"\{text\}")
    labels: tuple[str, ...] = ()
    tested_on: tuple[Memory, ...] = ()
    recipe: str
    seed: int
    libraries: dict[str, str]

    @model_validator(mode="after")
    def _has_what_its_kind_needs(self) -> Self:
        if (field := REQUIRED_FIELDS.get(self.kind)) and not getattr(self, field):
            raise ValueError(f"a probe of kind {self.kind} needs {field}")
        return self

    @property
    def draft_from(self) -> float:
        """A prompt that scores below this is clearly ordinary, and gets no draft."""
        return min(
            self.threshold, CAUTIOUS_DRAFT_THRESHOLD if self.draft_threshold is None else self.draft_threshold
        )


def name_memories(tested: Collection[Memory]) -> str:
    """Ends a sentence that begins "It was tested on"."""
    others = " or ".join(each for each in MEMORIES if each not in tested)
    return (", ".join(tested) or "no kind of memory") + f" (not {others})" * bool(tested and others)


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST_FILE
    try:
        fields = json.loads(path.read_text(encoding="utf-8-sig"))
        if (version := fields["format_version"]) > FORMAT_VERSION:
            raise InputError(f"{path} has format {version}, which needs a newer NovelProbe.")
        # Release 0.1.0 wrote no kind, and filled only the field of a probe's own.
        implied = next((kind for kind, field in REQUIRED_FIELDS.items() if fields.get(field)), "prompt")
        # Before this field, the recipes that detect recitation knew only famous works.
        tested_on = ["famous works"] * (fields.get("recipe") in ("recitation", "verbatim", "watch"))
        return Manifest.model_validate({"kind": implied, "tested_on": tested_on} | fields)
    except ValidationError as error:
        raise InputError(f"{path}: {first_problem(error)}.") from error
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a probe's manifest: {error!r}") from error
