"""Trains the probe that predicts, from the last prompt token, whether the answer will recite.

With only some dozens of recited works to learn from, a ridge regression carries over to other works
better than a network does.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from tqdm import tqdm

from novelprobe.model.hosted import HostedModel
from novelprobe.model.readers import Floats
from novelprobe.training.fitting import FittedProbe, calibrate
from novelprobe.training.networks import Scorer, ShareLine, Standardise, log_share
from novelprobe.training.recipes.recitation.answers import Answer

READ_DEPTHS = tuple(sixteenths / 16 for sixteenths in range(8, 17))
PENALTIES = (0.15, 0.5, 1.5)  # for each feature
ANSWERS_PER_FAMILY = 20  # a family with more counts for no more than this


def fit_verbatim(
    model: HostedModel, answers: Sequence[Answer], teacher: NDArray[np.float64], folds: NDArray[np.int64]
) -> FittedProbe:
    """Half of each target is watch's view of the answer, so that near misses teach something too."""
    layers = model.layers_at(READ_DEPTHS)
    states = torch.from_numpy(np.stack([answer.capture.prompt_states[list(layers)] for answer in answers]))
    standardise = Standardise(states)
    features = standardise(states).flatten(1).numpy()
    labels = np.array([answer.recites for answer in answers])
    targets = ((labels + teacher) / 2).astype(np.float32)
    groups = [answer.group for answer in answers]
    sizes = Counter(groups)
    weights = np.array([min(1, ANSWERS_PER_FAMILY / sizes[group]) for group in groups], np.float32)

    def cross_fit(penalty: float) -> tuple[Floats, Floats]:
        """The mean of the folds' coefficients, and each answer's prediction out of fold."""
        predictions, coefficients = np.zeros(len(answers), np.float32), []
        for fold in np.unique(folds):
            rest = folds != fold
            ridge = Ridge(penalty * features.shape[1], fit_intercept=False, solver="lsqr")
            ridge.fit(features[rest], targets[rest] - targets.mean(), weights[rest])
            coefficients.append(ridge.coef_)
            predictions[~rest] = features[~rest] @ coefficients[-1]
        return np.mean(coefficients, axis=0), predictions

    fits = map(cross_fit, tqdm(PENALTIES, "Training verbatim"))
    coefficients, predictions = max(
        fits, key=lambda fit: roc_auc_score(labels, fit[1], sample_weight=weights)
    )
    logits = log_share(torch.from_numpy(predictions + targets.mean())).double().numpy()
    slope, intercept = calibrate(logits, labels)
    line = ShareLine(standardise, torch.from_numpy(coefficients).float(), float(targets.mean()))
    return FittedProbe(Scorer(line, slope, intercept), layers, states[:64], expit(slope * logits + intercept))
