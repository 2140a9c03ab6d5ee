"""Writes a bundle's files."""

import tempfile
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from novelprobe.model.hosted import HostedModel
from novelprobe.probes.manifest import CARD_FILE, MANIFEST_FILE, NETWORK_FILE, Manifest

LIBRARIES = ("novelprobe", "torch", "transformers", "onnx", "onnxruntime", "scikit-learn", "numpy")


def library_versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


def save_bundle(
    folder: Path,
    model: HostedModel | None,
    fields: Mapping[str, object],
    network: bytes,
    card: str,
    extras: Mapping[str, bytes],
) -> None:
    """`fields` are the manifest's. With no model, the bundle is for vectors that cannot be served."""
    weights, template = (
        (model.weights_fingerprint, model.tokenizer.template_fingerprint) if model else ("", "")
    )
    origin = {
        "weights_fingerprint": weights,
        "template_fingerprint": template,
        "libraries": library_versions(),
    }
    manifest = Manifest.model_validate({**fields, **origin})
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
