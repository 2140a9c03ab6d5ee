"""Writes the fitted classifier as a bundle."""

from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from scipy.special import softmax

from novelprobe.engines.hosted import find_model
from novelprobe.errors import NovelProbeError
from novelprobe.forensics.analysis import Supervised
from novelprobe.forensics.classifier import LinearRule, fit_rule, temperature_of
from novelprobe.forensics.embedders import HOSTED_DEPTHS, Embeddings
from novelprobe.forensics.task import Task
from novelprobe.probes.manifest import Manifest
from novelprobe.probes.probe import open_network
from novelprobe.probes.saving import library_versions, save_bundle
from novelprobe.settings import Settings

TOLERANCE = 1e-3
CARD = """# `attribute` for {model}

Gives the probability of each of {classes} labels, from the mean of a text's or an image's hidden states.
It always picks one of them, even for an item that is like none.

Fitted on {items} items. Its accuracy in cross-validation is {accuracy:.1%}; always naming the commonest
label would give {commonest:.1%}. Items from another source may fare much worse.
"""


def write_classifier(
    folder: Path, embeddings: Embeddings, task: Task, result: Supervised, settings: Settings, seed: int
) -> None:
    rule = fit_rule(embeddings.vectors, task, temperature_of(result.logits, task.labels))
    network, sample = _as_onnx(rule, embeddings.vectors.shape[1:]), embeddings.vectors[:37]
    expected = softmax(sample.reshape(len(sample), -1) @ rule.weights + rule.bias, axis=1)
    gap = np.abs(open_network(network).run(None, {"states": sample})[0] - expected).max()
    if not gap <= TOLERANCE:
        raise NovelProbeError(f"The exported classifier differs from the fitted one by {gap:.2g}.")

    model = find_model(settings.model) if embeddings.is_hosted else None
    dtype = settings.engine_args.get("dtype")
    manifest = Manifest(
        name="attribute",
        model=embeddings.name,
        weights_fingerprint=model.weights_fingerprint if model else "",
        template_fingerprint=model.tokenizer.template_fingerprint if model else "",
        dtype=dtype if dtype in ("bfloat16", "float16") else "float32",
        layers=model.layers_at(HOSTED_DEPTHS) if model else (),
        threshold=0,
        labels=tuple(task.classes),
        recipe="analyze",
        seed=seed,
        libraries=library_versions(),
    )
    card = CARD.format(
        model=embeddings.name,
        classes=len(task.classes),
        items=len(task.rows),
        accuracy=result.classification.accuracy,
        commonest=result.classification.commonest_share,
    )
    save_bundle(folder, manifest, network, card, {})


def _as_onnx(rule: LinearRule, shape: tuple[int, ...]) -> bytes:
    graph = helper.make_graph(
        [
            helper.make_node("Flatten", ["states"], ["features"]),
            helper.make_node("Gemm", ["features", "weights", "bias"], ["logits"]),
            helper.make_node("Softmax", ["logits"], ["probabilities"]),
        ],
        "attribute",
        [helper.make_tensor_value_info("states", TensorProto.FLOAT, ["batch", *shape])],
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", len(rule.bias)])],
        [numpy_helper.from_array(array.astype(np.float32), name) for name, array in vars(rule).items()],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 18)])
    return bytes(model.SerializeToString())
