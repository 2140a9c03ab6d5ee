"""Writes the fitted classifier as a bundle."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.special import softmax

from novelprobe.engines.hosted import find_model
from novelprobe.errors import NovelProbeError
from novelprobe.forensics.contest import Contest
from novelprobe.forensics.embedders import HOSTED_DEPTHS, Embeddings
from novelprobe.forensics.graph import classifier_graph
from novelprobe.forensics.linear import fit_blend
from novelprobe.forensics.task import Task
from novelprobe.probes.classifier import term_inputs
from novelprobe.probes.manifest import Manifest
from novelprobe.probes.probe import open_network
from novelprobe.probes.saving import library_versions, save_bundle
from novelprobe.settings import Settings

TOLERANCE = 1e-3
CHECKED_ITEMS = 37
CARD = """# `attribute` for {model}

Gives the probability of each of {classes} labels, from an item's hidden states and, for a text, its wording.
It always picks one of them, even for an item that is like none.

Fitted on {items} items. Its accuracy in cross-validation is {accuracy:.1%}; always naming the commonest
label would give {commonest:.1%}. Items from another source may fare much worse.
"""


def exported(contest: Contest, task: Task, embeddings: Embeddings, texts: Sequence[str]) -> bytes:
    """The members' blend as one network, checked against them."""
    rule = fit_blend(contest.members, task, np.arange(len(task.labels))).rule(contest.members)
    network = classifier_graph(rule, embeddings.depths.shape[1:], contest.wording)

    session = open_network(network)
    for row, states in enumerate(embeddings.depths[:CHECKED_ITEMS]):
        inputs, features = {"states": states[None]}, states.ravel()
        if contest.wording:
            inputs |= term_inputs(texts[row])
            features = np.append(features, contest.wording.features[[row]].toarray())
        gap = np.abs(session.run(None, inputs)[0] - softmax(rule.logits(features))).max()
        if not gap <= TOLERANCE:
            raise NovelProbeError(f"The exported classifier differs from the fitted one by {gap:.2g}.")
    return network


def write_classifier(
    folder: Path, network: bytes, contest: Contest, embeddings: Embeddings, settings: Settings, seed: int
) -> None:
    model = find_model(settings.model) if embeddings.is_hosted else None
    dtype, result = settings.engine_args.get("dtype"), contest.classification
    manifest = Manifest(
        name="attribute",
        model=embeddings.name,
        weights_fingerprint=model.weights_fingerprint if model else "",
        template_fingerprint=model.tokenizer.template_fingerprint if model else "",
        dtype=dtype if model and dtype in ("float32", "bfloat16", "float16") else None,
        layers=model.layers_at(HOSTED_DEPTHS) if model else (),
        threshold=0,
        labels=tuple(result.classes),
        recipe="analyze",
        seed=seed,
        libraries=library_versions(),
    )
    card = CARD.format(
        model=embeddings.name,
        classes=len(result.classes),
        items=sum(result.classes.values()),
        accuracy=result.accuracy,
        commonest=result.commonest_share,
    )
    save_bundle(folder, manifest, network, card, {})
