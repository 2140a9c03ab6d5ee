"""TF-IDF, which knows a text's wording and nothing of the model.

Stored bundles hold a weight for each hash, so neither way of counting terms can change.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from novelprobe.probes.classifier import count_terms
from novelprobe.reports.statistics import Array

WORD_PAIRS = HashingVectorizer(
    n_features=1 << 15, ngram_range=(1, 2), alternate_sign=False, norm=None, binary=True
)


def _weighted(counts: Any, idf: Array) -> Any:
    return normalize(counts.multiply(idf).tocsr(), copy=False)


@dataclass(frozen=True)
class TfidfBaseline:
    """Logistic regression on words and their pairs, which probes are compared with."""

    idf: Array
    weights: Array
    intercept: Array

    @classmethod
    def fit(cls, texts: Sequence[str], labels: ArrayLike) -> TfidfBaseline:
        idf = TfidfTransformer().fit(counts := WORD_PAIRS.transform(texts)).idf_
        line = LogisticRegression(alpha=0.1, max_iter=1000).fit(_weighted(counts, idf), labels)
        return cls(idf, line.coef_[0], line.intercept_)

    def logits(self, texts: Sequence[str]) -> Array:
        return np.asarray(_weighted(WORD_PAIRS.transform(texts), self.idf) @ self.weights + self.intercept)


@dataclass(frozen=True)
class TermFeatures:
    """What a classifier reads of a collection's wording, with its letter case, punctuation and spacing."""

    hashes: Array  # of all the terms that occur; a cut by frequency would leak between folds
    idf: Array  # of each, then that of an unseen one
    features: Any  # sparse [texts, terms]

    @classmethod
    def of(cls, texts: Sequence[str]) -> TermFeatures:
        counts = count_terms(texts)
        hashes = np.unique(counts.indices)
        counts = counts[:, hashes].sqrt()
        idf = TfidfTransformer().fit(counts).idf_
        # A held-out text's own terms count in its length, so an unseen term counts like one seen once.
        return cls(hashes, np.append(idf, 1 + np.log((1 + len(texts)) / 2)), _weighted(counts, idf))
