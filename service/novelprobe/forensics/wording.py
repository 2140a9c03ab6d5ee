"""The baseline that reads only the wording."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.svm import LinearSVC

from novelprobe.evaluation.statistics import Array
from novelprobe.forensics.task import Task

# Letter case, punctuation and spacing give an author away, so they are terms too.
TERMS = HashingVectorizer(
    token_pattern=r"\w+|[^\w ]| {2,}", lowercase=False, ngram_range=(1, 2), alternate_sign=False, norm=None
)


def wording_features(texts: Sequence[str]) -> Any:
    features = TfidfTransformer(sublinear_tf=True).fit_transform(TERMS.transform(texts))
    return features[:, np.unique(features.indices)] if features.nnz else features


def held_out_by_wording(features: Any, task: Task) -> Array:
    scores = np.zeros((len(task.labels), len(task.classes)))
    for rows in task.fold_rows:
        learner = LinearSVC(class_weight="balanced", tol=0.1, random_state=0)
        learner.fit(features[np.delete(task.rows, rows)], np.delete(task.labels, rows))
        margins = learner.decision_function(features[task.rows[rows]])
        # For two classes, scikit-learn gives only the second's lead over the first.
        scores[rows] = margins if margins.ndim == 2 else np.outer(margins, [-0.5, 0.5])
    return scores
