"""A bundle's network, loaded and ready to score."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import structlog
import xxhash

from novelprobe.errors import InputError
from novelprobe.model.readers import Floats
from novelprobe.probes.manifest import NETWORK_FILE, Manifest, read_manifest

log = structlog.get_logger()

CUDA = "CUDAExecutionProvider"


def open_network(network: bytes, gpu: int | None = None) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # the cores belong to the model
    providers: list[object] = ["CPUExecutionProvider"]
    if gpu is not None and CUDA in onnxruntime.get_available_providers():
        providers.insert(0, (CUDA, {"device_id": gpu, "use_tf32": 0}))
    return onnxruntime.InferenceSession(network, options, providers)


class Probe:
    """A Reader whose readings are scores in [0, 1]."""

    def __init__(self, manifest: Manifest, network: bytes, folder: Path = Path()) -> None:
        self.manifest, self.network, self.folder = manifest, network, folder
        self.name, self.layers = manifest.name, manifest.layers
        self.digest = xxhash.xxh3_128_hexdigest(repr((self.name, self.layers)).encode() + network)
        self._session = open_network(network)
        self._gpu_sessions: dict[int, onnxruntime.InferenceSession | None] = {}

    @classmethod
    def load(cls, folder: Path) -> "Probe":
        manifest = read_manifest(folder)
        try:
            return cls(manifest, (folder / NETWORK_FILE).read_bytes(), folder)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise InputError(f"Cannot load {folder / NETWORK_FILE}: {error}") from error

    def open_on(self, gpu: int) -> bool:
        """Whether `read` now takes a tensor on that GPU, so that only the scores cross to the host."""
        if gpu not in self._gpu_sessions:
            session = open_network(self.network, gpu)
            self._gpu_sessions[gpu] = session if CUDA in session.get_providers() else None
            if not self._gpu_sessions[gpu]:
                log.warning("A probe runs on the CPU, for want of a working onnxruntime-gpu", probe=self.name)
        return self._gpu_sessions[gpu] is not None

    def read(self, states: Any) -> Floats:
        if isinstance(states, np.ndarray):
            return self.run({"states": states}).reshape(len(states))
        inputs = {"states": onnxruntime.OrtValue.from_dlpack(states)}
        return self.run(inputs, self._gpu_sessions[states.device.index]).reshape(len(states))

    def run(
        self, inputs: Mapping[str, object], session: onnxruntime.InferenceSession | None = None
    ) -> Floats:
        scores: Floats = (session or self._session).run(None, inputs)[0]
        if (np.abs(scores - 0.5) > 0.5 + 1e-5).any():
            raise ValueError("a score lies outside [0, 1]")
        return scores.clip(0, 1)
