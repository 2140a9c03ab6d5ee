"""Turns a torch module into ONNX, and shows that ONNX Runtime agrees with what was fitted."""

import logging
import warnings
from collections.abc import Iterable, Mapping

import numpy as np
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass

from novelprobe.errors import NovelProbeError
from novelprobe.probes.probe import open_network
from novelprobe.reports.statistics import Array


def export_onnx(module: torch.nn.Module, examples: Mapping[str, torch.Tensor], output: str) -> bytes:
    """Every input's batch may have any size, and so may the second axis of an input that has only two."""
    batch, length = torch.export.Dim("batch"), torch.export.Dim("distinct")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(),
            tuple(examples.values()),
            input_names=list(examples),
            output_names=[output],
            dynamic_shapes=[
                {0: batch, 1: length} if each.ndim == 2 else {0: batch} for each in examples.values()
            ],
            verbose=False,
        )
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # stack traces, with the trainer's own paths
    return bytes(program.model_proto.SerializeToString())


def check_export(
    network: bytes, cases: Iterable[tuple[Mapping[str, Array], Array]], tolerance: float
) -> None:
    """Each case is the network's inputs, and the output that they must give."""
    session = open_network(network)
    for inputs, expected in cases:
        if not (gap := np.abs(session.run(None, inputs)[0] - expected).max()) <= tolerance:
            raise NovelProbeError(f"The exported network differs from the fitted one by {gap:.2g}.")
