"""Writes the fitted classifier as a bundle."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from novelprobe.forensics.classifier.comparison import Comparison
from novelprobe.forensics.classifier.linear import LinearRule, fit_blend
from novelprobe.forensics.classifier.task import Task
from novelprobe.forensics.inputs.embedders import HOSTED_DEPTHS, Embeddings
from novelprobe.learning.export import check_export, export_onnx
from novelprobe.learning.tfidf import TermFeatures
from novelprobe.model.hosted import find_model
from novelprobe.probes.classifier import TERM_HASHES, term_inputs
from novelprobe.probes.saving import save_bundle
from novelprobe.reports.statistics import Array
from novelprobe.settings import Settings

TOLERANCE = 1e-3
CHECKED_ITEMS = 37
CARD = """# `attribute` for {model}

Gives the probability of each of {classes} labels, from an item's hidden states and, for a text, its wording.
It always picks one of them, even for an item that is like none.

Fitted on {items} items. Its accuracy in cross-validation is {accuracy:.1%}; always naming the commonest
label would give {commonest:.1%}. Items from another source may fare much worse.
"""


class ClassifierNetwork(torch.nn.Module):
    """`rule` reads the depths side by side, then the TF-IDF features of `terms`."""

    def __init__(self, rule: LinearRule, width: int, terms: TermFeatures | None) -> None:
        super().__init__()
        self.weights, term_weights = torch.tensor(rule.weights, dtype=torch.float32).tensor_split([width])
        self.bias = torch.tensor(rule.bias, dtype=torch.float32)
        if terms:
            # Every unseen term gets the place after the last, which has no weight.
            self.places = torch.full((TERM_HASHES,), len(terms.hashes), dtype=torch.int32)
            self.places[terms.hashes] = torch.arange(len(terms.hashes), dtype=torch.int32)
            self.idf = torch.tensor(terms.idf, dtype=torch.float32)
            self.term_weights = torch.nn.functional.pad(term_weights, (0, 0, 0, 1))

    def forward(self, states: Tensor, terms: Tensor | None = None, counts: Tensor | None = None) -> Tensor:
        logits = states.flatten(1) @ self.weights + self.bias
        if terms is not None and counts is not None:
            places = self.places[terms].long()
            features = torch.nn.functional.normalize(counts.sqrt() * self.idf[places])
            logits = logits + (features[:, :, None] * self.term_weights[places]).sum(dim=1)
        return logits.softmax(dim=1)


def export_classifier(
    comparison: Comparison, task: Task, embeddings: Embeddings, texts: Sequence[str]
) -> bytes:
    """The members' blend as one network, checked against them."""
    rule = fit_blend(comparison.members, task, np.arange(len(task.labels))).rule(comparison.members)
    terms, shape = comparison.wording, embeddings.depths.shape[1:]
    examples = {"states": torch.zeros(3, *shape)}
    if terms:
        examples |= {"terms": torch.zeros(3, 2, dtype=torch.int64), "counts": torch.ones(3, 2)}
    network = export_onnx(ClassifierNetwork(rule, math.prod(shape), terms), examples, "probabilities")

    def case(row: int, states: Array) -> tuple[dict[str, Array], Array]:
        inputs, features = {"states": states[None]}, states.ravel()
        if terms:
            inputs |= term_inputs(texts[row])
            features = np.append(features, terms.features[[row]].toarray())
        return inputs, softmax(rule.logits(features))

    check_export(network, (case(*each) for each in enumerate(embeddings.depths[:CHECKED_ITEMS])), TOLERANCE)
    return network


def write_classifier(
    folder: Path,
    network: bytes,
    comparison: Comparison,
    embeddings: Embeddings,
    settings: Settings,
    seed: int,
) -> None:
    model = find_model(settings.model) if embeddings.is_hosted else None
    dtype, result = settings.engine_args.get("dtype"), comparison.classification
    fields = {
        "name": "attribute",
        "kind": "classifier",
        "model": embeddings.name,
        "dtype": dtype if model and dtype in ("float32", "bfloat16", "float16") else None,
        "layers": model.layers_at(HOSTED_DEPTHS) if model else (),
        "threshold": 0,
        "labels": tuple(result.classes),
        "recipe": "analyze",
        "seed": seed,
    }
    card = CARD.format(
        model=embeddings.name,
        classes=len(result.classes),
        items=sum(result.classes.values()),
        accuracy=result.accuracy,
        commonest=result.commonest_share,
    )
    save_bundle(folder, model, fields, network, card, {})
