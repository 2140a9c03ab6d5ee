"""A bundle's manifest.json: what the probe reads, and which model it belongs to."""

import json
import math
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from novelprobe.errors import InputError, first_problem

FORMAT_VERSION = 1
MANIFEST_FILE = "manifest.json"
NETWORK_FILE = "probe.onnx"
CARD_FILE = "CARD.md"
CAUTIOUS_DRAFT_THRESHOLD = 0.005  # for a bundle whose training measured none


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
    model: str
    weights_fingerprint: str
    template_fingerprint: str
    dtype: Literal["float32", "bfloat16", "float16"] | None  # None for a classifier on its embedder's default
    layers: tuple[int, ...]  # empty for a classifier of another embedder's vectors, which cannot be served
    threshold: float = Field(ge=0, le=1)
    # Where a later stage can still stop the answer, a prompt is refused only from this score up.
    sure_threshold: float | None = Field(None, ge=0, le=1)
    draft_threshold: float | None = Field(None, ge=0, le=1)
    window: Window | None = None  # set on probes that read each answer token, and on no others
    wrapper: str | None = Field(None, pattern=r"\{text\}")  # set on probes of membership
    labels: tuple[str, ...] = ()  # set on classifiers, which give a probability for each
    recipe: str
    seed: int
    libraries: dict[str, str]

    @property
    def draft_from(self) -> float:
        """A prompt that scores below this is clearly ordinary, and gets no draft."""
        return min(
            self.threshold, CAUTIOUS_DRAFT_THRESHOLD if self.draft_threshold is None else self.draft_threshold
        )


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST_FILE
    try:
        fields = json.loads(path.read_text(encoding="utf-8-sig"))
        if (version := fields["format_version"]) > FORMAT_VERSION:
            raise InputError(f"{path} has format {version}, which needs a newer NovelProbe.")
        return Manifest.model_validate(fields)
    except ValidationError as error:
        raise InputError(f"{path}: {first_problem(error)}.") from error
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a probe's manifest: {error!r}") from error
