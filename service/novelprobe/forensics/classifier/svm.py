"""A linear SVM on TF-IDF, which reads only the wording."""

import numpy as np
from sklearn.svm import LinearSVC

from novelprobe.forensics.classifier.linear import Fitted, LinearRule
from novelprobe.forensics.classifier.task import Task
from novelprobe.learning.tfidf import TermFeatures


def fit_svm(wording: TermFeatures, task: Task) -> Fitted:
    """The rule is the mean of the folds' rules."""
    classes, folds = len(task.classes), task.fold_rows
    logits, bias = np.zeros((len(task.labels), classes)), np.zeros(classes)
    weights = np.zeros((len(wording.hashes), classes), np.float32)
    # For two classes, scikit-learn gives only the second's lead over the first.
    to_classes = np.array([[-0.5, 0.5]]) if classes == 2 else np.eye(classes)
    for rows in folds:
        learner = LinearSVC(class_weight="balanced", dual=True, tol=0.1, random_state=0)
        learner.fit(wording.features[np.delete(task.rows, rows)], np.delete(task.labels, rows))
        rule = LinearRule(learner.coef_.T @ to_classes, learner.intercept_ @ to_classes)
        logits[rows] = rule.logits(wording.features[task.rows[rows]])
        weights += rule.weights
        bias += rule.bias
    return Fitted(logits, LinearRule(weights / len(folds), bias / len(folds)))
