"""Ranks items by how little they resemble a trusted sample."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata
from sklearn.ensemble import IsolationForest
from sklearn.preprocessing import StandardScaler, scale

from novelprobe.forensics.explain.geometry import principal_components
from novelprobe.reports.statistics import Array

ROUNDS = 5
MAX_DEPTHS = 4  # more only add noise


@dataclass(frozen=True)
class Suspicion:
    """In standard deviations among the items."""

    score: Array
    isolation: Array


def rank_contaminants(vectors: Array, trusted: Array, seed: int) -> Suspicion:
    """An isolation forest finds odd items. Suspicion then spreads to those that are odd in the same way.

    Generated texts are hardly odd one by one, but they all lean the same way from a human sample.
    """
    isolations, whitened = [], []
    for depth in range(vectors.shape[1] - 1, -1, -math.ceil(vectors.shape[1] / MAX_DEPTHS)):
        scaler = StandardScaler().fit(trusted[:, depth])
        reference, items = scaler.transform(trusted[:, depth]), scaler.transform(vectors[:, depth])
        components = principal_components(np.concatenate([reference, items]), seed).values
        forest = IsolationForest(random_state=seed).fit(components[: len(reference)])
        isolations.append(scale(-forest.score_samples(components[len(reference) :])))
        variances, directions = np.linalg.eigh(reference.T @ reference / len(reference))
        whitened.append(items @ (directions / np.sqrt(variances + 1)))

    features = np.concatenate(whitened, axis=1)
    own_likeness = np.einsum("ij,ij->i", features, features)
    score = isolation = scale(np.mean(isolations, axis=0))
    for _ in range(ROUNDS):
        weights = ((rankdata(score) / len(score)) ** 2).astype(features.dtype)
        likeness = features @ (weights @ features) - weights * own_likeness
        score = scale(scale(likeness.astype(float)) + isolation / 2)
    # An item that is very odd in a way of its own must still come near the top.
    return Suspicion(np.maximum(score, isolation - 1), isolation)
