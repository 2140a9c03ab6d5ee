"""Writes a bundle's files."""

import tempfile
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from novelprobe.probes.manifest import CARD_FILE, MANIFEST_FILE, NETWORK_FILE, Manifest

LIBRARIES = ("novelprobe", "torch", "transformers", "onnx", "onnxruntime", "scikit-learn", "numpy")


def library_versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


def save_bundle(
    folder: Path, manifest: Manifest, network: bytes, card: str, extras: Mapping[str, bytes]
) -> None:
    files = {
        NETWORK_FILE: network,
        CARD_FILE: card.encode(),
        **extras,
        MANIFEST_FILE: (manifest.model_dump_json(indent=2) + "\n").encode(),
    }
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch:
        for name, content in files.items():
            Path(scratch, name).write_bytes(content)
        # The manifest goes first and comes last, so a kill never leaves new weights under an old threshold.
        (folder / MANIFEST_FILE).unlink(missing_ok=True)
        for name in files:
            Path(scratch, name).replace(folder / name)
