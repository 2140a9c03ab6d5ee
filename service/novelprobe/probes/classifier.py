"""What a classifier's network takes: a text's pooled states, and the counts of its terms."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from novelprobe.model.readers import Floats
from novelprobe.probes.probe import Probe

TERM_HASHES = 1 << 20
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # in Chinese and Japanese, each character is a term
# Letter case, punctuation and spacing give an author away, so they are terms too.
TERM = rf"[{_UNSPACED}]| ?[^\W{_UNSPACED}]+| ?[^\w\s]|\s+(?!\S)|\s"


def count_terms(texts: Sequence[str]) -> Any:
    """Sparse [texts, hashes], of terms and their pairs. Saved bundles depend on these exact hashes."""
    from sklearn.feature_extraction.text import HashingVectorizer

    options = {"lowercase": False, "ngram_range": (1, 2), "alternate_sign": False, "norm": None}
    return HashingVectorizer(token_pattern=TERM, n_features=TERM_HASHES, **options).transform(texts)


def term_inputs(text: str) -> dict[str, Any]:
    counts = count_terms([text])
    return {"terms": counts.indices[None].astype(np.int64), "counts": counts.data[None].astype(np.float32)}


class TextClassifier:
    """A Reader of one text's pooled states."""

    def __init__(self, probe: Probe, text: str) -> None:
        self.probe, self.text, self.name, self.layers = probe, text, probe.name, probe.layers

    def read(self, states: Floats) -> Floats:
        scores = self.probe.run({"states": states, **term_inputs(self.text)})
        return scores.reshape(1, len(self.probe.manifest.labels))
