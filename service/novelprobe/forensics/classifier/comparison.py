"""Fits the classifier, and sets it beside each embedder and the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.metrics import balanced_accuracy_score, confusion_matrix

from novelprobe.forensics.classifier.lda import fit_lda
from novelprobe.forensics.classifier.linear import Fitted, held_out_blend
from novelprobe.forensics.classifier.svm import fit_svm
from novelprobe.forensics.classifier.task import GENERATED, Task
from novelprobe.forensics.inputs.embedders import Embeddings
from novelprobe.learning.tfidf import TermFeatures
from novelprobe.reports.statistics import Array, proportion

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
    accuracy: float  # of the first method, which is the classifier, as is the confusion matrix
    confusion: list[list[int]]  # true class, predicted class
    commonest_share: float
    methods: dict[str, Score]


@dataclass(frozen=True)
class Mistake:
    row: int
    label: str
    taken_for: str
    probability: float


@dataclass(frozen=True)
class Comparison:
    classification: Classification
    human_against_generated: Classification | None
    members: list[Fitted]  # of the classifier: the first embedder's LDA and, for texts, the wording's SVM
    wording: TermFeatures | None
    mistakes: list[Mistake]  # of the classifier, the most confident first


def compare_classifiers(
    task: Task, embedders: Sequence[Embeddings], wording: TermFeatures | None
) -> Comparison:
    fits = [fit_lda(each.depths, task) for each in embedders]
    by_wording = [fit_svm(wording, task)] if wording else []
    members = [fits[0], *by_wording]
    ensembles = {f"{embedders[0].name} with {TFIDF}": members} if wording else {}
    for each, fit in zip(embedders, fits, strict=True):
        ensembles[each.name] = [fit]
        if each.vectors.shape[1] > 1:
            ensembles[f"{each.name}, last layer alone"] = [fit_lda(each.last_layer[:, None], task)]
    if wording:
        ensembles[TFIDF] = by_wording
    if len(embedders) > 1:
        ensembles[TOGETHER] = fits + by_wording

    logprobs = {name: held_out_blend(ensemble, task) for name, ensemble in ensembles.items()}
    guesses = {name: each.argmax(axis=1) for name, each in logprobs.items()}
    binary = None
    if (human := task.human) is not None:
        is_generated = {name: each[:, human] < np.log(0.5) for name, each in logprobs.items()}
        binary = _judged(task.column, [task.classes[human], GENERATED], task.labels != human, is_generated)
    classification = _judged(task.column, task.classes, task.labels, guesses)
    return Comparison(
        classification, binary, members, wording, _mistakes(task, next(iter(logprobs.values())))
    )


def _mistakes(task: Task, logprobs: Array) -> list[Mistake]:
    guesses, probabilities = logprobs.argmax(axis=1), np.exp(logprobs.max(axis=1))
    return [
        Mistake(
            int(task.rows[at]),
            task.classes[task.labels[at]],
            task.classes[guesses[at]],
            float(probabilities[at]),
        )
        for at in np.argsort(-probabilities)
        if guesses[at] != task.labels[at]
    ]


def _judged(column: str, classes: list[str], labels: Array, guesses: dict[str, Array]) -> Classification:
    methods = {name: _score(each, labels) for name, each in guesses.items()}
    first, sizes = next(iter(guesses)), np.bincount(labels)
    return Classification(
        label=column,
        classes=dict(zip(classes, sizes.tolist(), strict=True)),
        accuracy=methods[first].accuracy,
        confusion=confusion_matrix(labels, guesses[first]).tolist(),
        commonest_share=float(sizes.max() / sizes.sum()),
        methods=methods,
    )


def _score(predicted: Array, labels: Array) -> Score:
    share = proportion(int((predicted == labels).sum()), len(labels))
    assert share is not None
    return Score(share.value, share.low, share.high, float(balanced_accuracy_score(labels, predicted)))
