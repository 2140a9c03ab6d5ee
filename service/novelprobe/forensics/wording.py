"""A linear SVM on TF-IDF, which reads only the wording."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from novelprobe.evaluation.statistics import Array
from novelprobe.forensics.linear import Fitted, LinearRule
from novelprobe.forensics.task import Task
from novelprobe.probes.classifier import count_terms

MAX_TERMS = 100_000


@dataclass(frozen=True)
class Wording:
    terms: Array  # the hashes of the commonest
    rarities: Array  # the inverse document frequency of each, then that of any other
    features: Any  # sparse [texts, terms]


def read_wording(texts: Sequence[str]) -> Wording:
    counts = count_terms(texts)
    spread = np.bincount(counts.indices, minlength=counts.shape[1])
    terms = np.sort(np.argsort(-spread, kind="stable")[: np.clip((spread > 1).sum(), 1, MAX_TERMS)])
    rarities = 1 + np.log((1 + len(texts)) / (1 + np.append(spread[terms], 1)))
    places = np.full(len(spread), len(terms))
    places[terms] = np.arange(len(terms))
    # The other terms still count in a text's length, as a new text's unseen terms will.
    counts.data = np.sqrt(counts.data) * rarities[places[counts.indices]]
    return Wording(terms, rarities, normalize(counts, copy=False)[:, terms])


def fit_wording(wording: Wording, task: Task) -> Fitted:
    """The rule is the mean of the folds' rules."""
    logits, rules = np.zeros((len(task.labels), len(task.classes))), []
    for rows in task.fold_rows:
        learner = LinearSVC(class_weight="balanced", dual=True, tol=0.1, random_state=0)
        learner.fit(wording.features[np.delete(task.rows, rows)], np.delete(task.labels, rows))
        # For two classes, scikit-learn gives only the second's lead over the first.
        to_classes = np.array([[-0.5, 0.5]]) if len(task.classes) == 2 else np.eye(len(task.classes))
        rules.append(LinearRule(learner.coef_.T @ to_classes, learner.intercept_ @ to_classes))
        logits[rows] = rules[-1].logits(wording.features[task.rows[rows]])
    weights, biases = zip(*((rule.weights, rule.bias) for rule in rules), strict=True)
    return Fitted(logits, LinearRule(np.mean(weights, axis=0), np.mean(biases, axis=0)))
