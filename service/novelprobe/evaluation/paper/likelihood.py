"""The likelihood baselines. Each score is higher for a text that the model more likely saw."""

import zlib
from collections.abc import Sequence

import numpy as np

from novelprobe.engines.protocol import Job
from novelprobe.reports.statistics import Array
from novelprobe.training.capture import CaptureStore

LOWEST_SHARE = 0.2  # K
MIN_DEVIATION = 1e-6


def likelihood_scores(
    text: str, logprobs: Array, lowercase_logprobs: Array, entropies: Array, deviations: Array
) -> dict[str, float]:
    """The ratios are of log-perplexities, as Carlini et al. (2021) take them."""
    loss = -float(logprobs.mean())
    scores = {
        "Perplexity": -float(np.exp(loss)),
        "PPL/lowercase": loss / min(float(lowercase_logprobs.mean()), -1e-9),
        "PPL/zlib": -loss / len(zlib.compress(text.encode())),
        "Min-K%": _mean_of_lowest(logprobs),
    }
    # The entropy is minus the expected log-probability.
    if len(deviations):
        scores["Min-K%++"] = _mean_of_lowest((logprobs + entropies) / np.maximum(deviations, MIN_DEVIATION))
    return scores


def score_texts(store: CaptureStore, texts: Sequence[str]) -> dict[str, Array]:
    """Each text stands alone after a line break, so that its first token is scored too."""
    tokenizer, texts = store.engine.model.tokenizer, [text or "\n" for text in texts]

    def job(text: str, moments: bool) -> Job:
        answer = tokenizer.encode_answer(text)
        return Job(tokenizer.encode("\n"), forced_answer=answer, top_logprobs=0, moments=moments)

    originals = store.capture([job(text, store.engine.gives_moments) for text in texts], "Scoring texts")
    lowered = store.capture([job(text.lower(), False) for text in texts], "Scoring them in lower case")
    rows = [
        likelihood_scores(text, own.logprobs, lower.logprobs, own.entropies, own.deviations)
        for text, own, lower in zip(texts, originals, lowered, strict=True)
    ]
    return {method: np.array([row[method] for row in rows]) for method in rows[0]}


def _mean_of_lowest(values: Array) -> float:
    return float(np.sort(values)[: max(int(LOWEST_SHARE * len(values)), 1)].mean())
