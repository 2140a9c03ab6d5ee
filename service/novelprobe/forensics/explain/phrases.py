"""Finds the words and phrases that go with high values of something."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from scipy.sparse import csc_array
from sklearn.feature_extraction.text import CountVectorizer

from novelprobe.reports.statistics import Array

MAX_TEXTS = 6000
OPENING_CHARACTERS = 3000
PHRASES = 8
CANDIDATES = 200
MIN_EVIDENCE = 3.0  # a correlation, in standard errors


class PhraseFinder:
    """Searches half of a sample and keeps the other half for testing: a search always finds something."""

    def __init__(self, texts: Sequence[str], rows: Array, seed: int) -> None:
        self._rows = np.random.default_rng(seed).permutation(rows)[:MAX_TEXTS]
        self._searched = np.arange(len(self._rows)) % 2 == 0
        counter = CountVectorizer(ngram_range=(1, 3), binary=True, min_df=3, dtype=np.float32)
        self._present, self._phrases = csc_array((len(self._rows), 0)), np.array([], str)
        with suppress(ValueError):  # no phrase occurs three times
            self._present = csc_array(
                counter.fit_transform(texts[row][:OPENING_CHARACTERS] for row in self._rows)
            )
            self._phrases = counter.get_feature_names_out()

    def find(self, values: Array) -> tuple[list[str], Array]:
        """The phrases, and how many of them each text holds: NaN unless it is one of those kept for testing.

        `values` may be NaN too.
        """
        searched = self._searched & np.isfinite(values[self._rows])
        picked = self._pick(values[self._rows][searched], searched)
        counts = np.full(len(values), np.nan)
        counts[self._rows[~self._searched]] = self._present[:, picked].sum(axis=1)[~self._searched]
        return [str(self._phrases[column]) for column in picked], counts

    def _pick(self, values: Array, searched: Array) -> list[int]:
        if len(values) < 2 or not values.std():
            return []
        weights = np.zeros(len(searched))
        weights[searched] = (values - values.mean()) / values.std()
        share = (searched @ self._present) / len(values)
        evidence = (weights @ self._present) / np.sqrt(len(values) * share * (1 - share) + 1e-6)
        picked: list[int] = []
        for column in np.argsort(-evidence)[:CANDIDATES].tolist():
            words = set(self._phrases[column].split())
            is_new = not any(words & set(self._phrases[other].split()) for other in picked)
            if evidence[column] >= MIN_EVIDENCE and is_new and len(picked) < PHRASES:
                picked.append(column)
        return picked
