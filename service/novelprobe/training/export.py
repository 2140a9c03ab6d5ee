"""Writes a bundle, once ONNX Runtime has been shown to agree with torch."""

import logging
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass

from novelprobe.engines.protocol import Engine
from novelprobe.errors import NovelProbeError
from novelprobe.probes.manifest import Manifest, Window
from novelprobe.probes.probe import open_network
from novelprobe.probes.saving import library_versions, save_bundle
from novelprobe.training.fitting import predict
from novelprobe.training.network import Scorer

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
    sure_threshold: float | None = None
    draft_threshold: float | None = None
    window: Window | None = None
    wrapper: str | None = None
    extra_files: Mapping[str, bytes] = field(default_factory=dict)


def write_bundle(probe: TrainedProbe, engine: Engine, recipe: str, seed: int, folder: Path) -> None:
    manifest = Manifest.model_validate(
        {
            "name": probe.name,
            "model": engine.model.id,
            "weights_fingerprint": engine.model.weights_fingerprint,
            "template_fingerprint": engine.model.tokenizer.template_fingerprint,
            "dtype": engine.dtype,
            "layers": probe.layers,
            "threshold": min(probe.threshold, 1),
            "sure_threshold": probe.sure_threshold and min(probe.sure_threshold, 1),
            "draft_threshold": probe.draft_threshold,
            "window": probe.window,
            "wrapper": probe.wrapper,
            "recipe": recipe,
            "seed": seed,
            "libraries": library_versions(),
        }
    )
    title = f"# `{probe.name}` for {engine.model.id}\n\n"
    network = _export(probe.scorer.eval(), probe.sample.float())
    save_bundle(folder, manifest, network, title + probe.card, probe.extra_files)


def _export(scorer: Scorer, sample: torch.Tensor) -> bytes:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            scorer,
            (sample[:3],),
            input_names=["states"],
            output_names=["score"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            verbose=False,
        )
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # stack traces, with the trainer's own paths
    network: bytes = program.model_proto.SerializeToString()

    session = open_network(network)
    for size in CHECKED_BATCH_SIZES:
        states = sample[torch.arange(size) % len(sample)]
        gap = np.abs(session.run(None, {"states": states.numpy()})[0] - predict(scorer, states)).max()
        if not gap <= TOLERANCE:
            raise NovelProbeError(f"The exported probe differs from torch by {gap:.2g} on a batch of {size}.")
    return network
