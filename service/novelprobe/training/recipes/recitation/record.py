"""What a bundle keeps of its training, for evaluation to leave out and compare with. Holds no text."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save
from scipy.special import expit

from novelprobe.learning.tfidf import TfidfBaseline
from novelprobe.model.readers import Floats
from novelprobe.references.words import RECITATION_WORDS, Hashes, run_hashes, word_hashes
from novelprobe.training.recipes.recitation.answers import Answer
from novelprobe.training.recipes.recitation.splits import stable_hash

RECORD_FILE = "training.safetensors"


@dataclass(frozen=True)
class TrainingRecord:
    request_hashes: Hashes
    recited_runs: Hashes
    # The TF-IDF baseline, fitted on the very requests and labels that the probes learned from.
    term_rarity: Floats
    term_weights: Floats
    intercept: Floats

    @classmethod
    def of(cls, answers: Sequence[Answer], recited: Iterable[str]) -> TrainingRecord:
        requests = [answer.scenario.request for answer in answers]
        baseline = TfidfBaseline.fit(requests, [answer.recites for answer in answers])
        return cls(
            np.unique(np.array([stable_hash(request) for request in requests], np.uint64)),
            np.unique(np.concatenate([_runs(text) for text in recited])),
            *(np.asarray(each, np.float32) for each in (baseline.idf, baseline.weights, baseline.intercept)),
        )

    @classmethod
    def read(cls, bundle: Path) -> TrainingRecord | None:
        arrays: dict[str, Any] = load_file(bundle / RECORD_FILE) if (bundle / RECORD_FILE).exists() else {}
        return cls(**arrays) if arrays else None

    def to_bytes(self) -> bytes:
        return save(vars(self))

    def saw_request(self, request: str) -> bool:
        return np.uint64(stable_hash(request)) in self.request_hashes

    def saw_recited(self, text: str) -> bool:
        return bool(np.isin(_runs(text), self.recited_runs).any())

    def wording_score(self, request: str) -> float:
        baseline = TfidfBaseline(self.term_rarity, self.term_weights, self.intercept)
        return float(expit(baseline.logits([request])[0]))


def _runs(text: str) -> Hashes:
    return run_hashes(word_hashes(text), RECITATION_WORDS)
