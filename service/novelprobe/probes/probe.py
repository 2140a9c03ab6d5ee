"""A bundle, loaded and ready to score."""

from pathlib import Path

import numpy as np
import onnxruntime
import xxhash

from novelprobe.engines.protocol import Floats
from novelprobe.errors import InputError
from novelprobe.probes.manifest import NETWORK_FILE, read_manifest

PROVIDERS = ("CUDAExecutionProvider", "CPUExecutionProvider")


def open_network(network: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # the cores belong to the model
    available = onnxruntime.get_available_providers()
    return onnxruntime.InferenceSession(network, options, [each for each in PROVIDERS if each in available])


class Probe:
    """A Reader whose readings are scores in [0, 1]."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = read_manifest(folder)
        self.name, self.layers = self.manifest.name, self.manifest.layers
        try:
            network = (folder / NETWORK_FILE).read_bytes()
            self._session = open_network(network)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise InputError(f"Cannot load {folder / NETWORK_FILE}: {error}") from error
        self.digest = xxhash.xxh3_128_hexdigest(repr((self.name, self.layers)).encode() + network)

    def read(self, states: Floats) -> Floats:
        scores: Floats = self._session.run(None, {"states": states})[0].reshape(len(states))
        if (np.abs(scores - 0.5) > 0.5 + 1e-5).any():
            raise ValueError("a score lies outside [0, 1]")
        return scores.clip(0, 1)
