"""Sets the embedders and the baseline side by side on one task."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import balanced_accuracy_score, confusion_matrix

from novelprobe.evaluation.statistics import Array, proportion
from novelprobe.forensics.classifier import held_out, temperature_of
from novelprobe.forensics.embedders import Embeddings
from novelprobe.forensics.task import FOLDS, Task
from novelprobe.forensics.wording import held_out_by_wording

TFIDF, TOGETHER = "TF-IDF", "All of these together"


@dataclass(frozen=True)
class Score:
    accuracy: float
    low: float
    high: float
    balanced_accuracy: float


@dataclass(frozen=True)
class Classification:
    label: str
    classes: dict[str, int]
    accuracy: float  # of the first embedder, as is the confusion matrix
    confusion: list[list[int]]  # true class, predicted class
    commonest_share: float
    methods: dict[str, Score]


def run_contest(task: Task, embedders: Sequence[Embeddings], wording: Any) -> tuple[Classification, Array]:
    """Also returns the first embedder's held-out logits. `wording` is None for images."""
    logits: dict[str, Array] = {}
    members = []
    for each in embedders:
        members.append(logits.setdefault(each.name, held_out(each.vectors, task)))
        if each.vectors.shape[1] > 1:
            logits[f"{each.name}, last layer alone"] = held_out(each.vectors[:, -1:], task)
    if wording is not None:
        members.append(logits.setdefault(TFIDF, held_out_by_wording(wording, task)))
    logits[TOGETHER] = np.sum([_calibrated(each, task) for each in members], axis=0)

    methods = {name: _score(each.argmax(axis=1), task.labels) for name, each in logits.items()}
    sizes = np.bincount(task.labels)
    result = Classification(
        label=task.column,
        classes=dict(zip(task.classes, sizes.tolist(), strict=True)),
        accuracy=methods[embedders[0].name].accuracy,
        confusion=confusion_matrix(task.labels, members[0].argmax(axis=1)).tolist(),
        commonest_share=float(sizes.max() / sizes.sum()),
        methods=methods,
    )
    return result, members[0]


def _calibrated(logits: Array, task: Task) -> Array:
    """Each fold takes its factor from the others."""
    factors = [
        temperature_of(logits[task.folds != fold], task.labels[task.folds != fold]) for fold in range(FOLDS)
    ]
    return np.asarray(logits * np.array(factors)[task.folds, None])


def _score(predicted: Array, labels: Array) -> Score:
    share = proportion(int((predicted == labels).sum()), len(labels))
    assert share is not None
    return Score(share.value, share.low, share.high, float(balanced_accuracy_score(labels, predicted)))
