"""Writes a bundle, once ONNX Runtime has been shown to agree with torch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import torch

from novelprobe.engines.protocol import Engine
from novelprobe.learning.export import check_export, export_onnx
from novelprobe.probes.manifest import Kind
from novelprobe.probes.saving import save_bundle
from novelprobe.training.capture import CaptureStore
from novelprobe.training.fitting import predict
from novelprobe.training.networks import Scorer

CHECKED_BATCH_SIZES = (1, 2, 37)
TOLERANCE = 1e-4


@dataclass(frozen=True)
class TrainedProbe:
    name: str
    scorer: Scorer
    layers: tuple[int, ...]
    sample: torch.Tensor  # real states, to check the export on
    threshold: float
    card: str
    kind: Kind = "prompt"
    manifest_fields: Mapping[str, object] = field(default_factory=dict)  # those of its kind
    extra_files: Mapping[str, bytes] = field(default_factory=dict)
    summary: str = "Its CARD.md gives the measured quality."


type Trainer = Callable[[CaptureStore], list[TrainedProbe]]


def write_bundle(probe: TrainedProbe, engine: Engine, recipe: str, seed: int, folder: Path) -> None:
    fields = {"name": probe.name, "kind": probe.kind, "layers": probe.layers, **probe.manifest_fields}
    fields |= {"model": engine.model.id, "dtype": engine.dtype, "recipe": recipe, "seed": seed}
    fields["threshold"] = min(probe.threshold, 1)
    title = f"# `{probe.name}` for {engine.model.id}\n\n"
    sample = probe.sample.float()
    network = export_onnx(probe.scorer, {"states": sample[:3]}, "score")
    batches = (sample[torch.arange(size) % len(sample)] for size in CHECKED_BATCH_SIZES)
    check_export(
        network, (({"states": each.numpy()}, predict(probe.scorer, each)) for each in batches), TOLERANCE
    )
    save_bundle(folder, engine.model, fields, network, title + probe.card, probe.extra_files)
