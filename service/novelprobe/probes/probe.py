"""A bundle's network, loaded and ready to score."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnxruntime
import xxhash

from novelprobe.errors import InputError
from novelprobe.model.readers import Floats
from novelprobe.probes.manifest import NETWORK_FILE, Manifest, read_manifest


def open_network(network: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # the cores belong to the model
    return onnxruntime.InferenceSession(network, options, ["CPUExecutionProvider"])


class Probe:
    """A Reader whose readings are scores in [0, 1]."""

    def __init__(self, manifest: Manifest, network: bytes, folder: Path = Path()) -> None:
        self.manifest, self.network, self.folder = manifest, network, folder
        self.name, self.layers = manifest.name, manifest.layers
        self.digest = xxhash.xxh3_128_hexdigest(repr((self.name, self.layers)).encode() + network)
        self._session = open_network(network)

    @classmethod
    def load(cls, folder: Path) -> Probe:
        manifest = read_manifest(folder)
        try:
            return cls(manifest, (folder / NETWORK_FILE).read_bytes(), folder)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise InputError(f"Cannot load {folder / NETWORK_FILE}: {error}") from error

    def read(self, states: Floats) -> Floats:
        return self.run({"states": states}).reshape(len(states))

    def run(self, inputs: Mapping[str, object]) -> Floats:
        scores: Floats = self._session.run(None, inputs)[0]
        if (np.abs(scores - 0.5) > 0.5 + 1e-5).any():
            raise ValueError("a score lies outside [0, 1]")
        return scores.clip(0, 1)
