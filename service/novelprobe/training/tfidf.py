"""The baseline that reads only a text's words and pairs of words."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline

from novelprobe.training.texts import LabelledTexts

TERMS = HashingVectorizer(
    n_features=1 << 15, ngram_range=(1, 2), alternate_sign=False, norm=None, binary=True
)


def fit_tfidf(texts: Sequence[str], labels: ArrayLike) -> Pipeline:
    return make_pipeline(TERMS, TfidfTransformer(), LogisticRegression(C=10, max_iter=1000)).fit(
        texts, labels
    )


def tfidf_scores(training: LabelledTexts, texts: Sequence[str]) -> NDArray[Any]:
    return np.asarray(fit_tfidf(training.texts, training.labels).decision_function(texts))
