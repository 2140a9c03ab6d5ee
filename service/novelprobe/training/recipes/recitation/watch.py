"""Trains the probe that tells, token by token, whether the model is reciting."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit
from tqdm import tqdm

from novelprobe.model.hosted import HostedModel
from novelprobe.model.readers import Floats
from novelprobe.probes.manifest import Window, log_odds
from novelprobe.training.fitting import FittedProbe, Schedule, calibrate, fit_perceptron, predict
from novelprobe.training.networks import Ensemble, Scorer
from novelprobe.training.recipes.recitation.answers import Answer
from novelprobe.training.recipes.recitation.survey import watch_reader
from novelprobe.training.recipes.recitation.token_labels import Passage
from novelprobe.verdicts.watch import AnswerWatch, token_score

READ_DEPTHS = (5 / 8, 1)
WINDOW_TOKENS = 16  # about twelve words
NEGATIVES_PER_POSITIVE = 0.6  # with more, a work that training never saw scores too low
LEAST_WEIGHT = 0.1
SCHEDULE = Schedule(epochs=4, batch_size=256, learning_rate=3e-4, weight_decay=0.1)
WIDTH = 32


def fit_watch(
    model: HostedModel, answers: Sequence[Answer], passages: Sequence[Passage], assigned: dict[str, int]
) -> tuple[FittedProbe, Window, NDArray[np.float64]]:
    """The mean of the folds' networks, its window, and each answer's best mean out of fold.

    `passages` begin with those of `answers`, in order.
    """
    layers = model.layers_at(READ_DEPTHS)
    columns = [watch_reader(model).layers.index(layer) for layer in layers]
    lengths = [len(each.targets) for each in passages]
    states = torch.from_numpy(np.concatenate([each.capture.token_states[:, columns] for each in passages]))
    targets = torch.from_numpy(np.concatenate([each.targets for each in passages])).float()
    # A group that no answer belongs to is never held out.
    folds = torch.from_numpy(np.repeat([assigned.get(each.group, -1) for each in passages], lengths))

    # Only a token that the model was sure of can be flagged, so those are the negatives that matter.
    weights = (
        LEAST_WEIGHT
        + torch.from_numpy(np.concatenate([each.capture.logprobs for each in passages])).exp() ** 2
    )
    chances = weights * NEGATIVES_PER_POSITIVE * (targets == 1).sum() / weights[targets == 0].sum()

    logits = np.zeros(len(targets), np.float32)
    members: list[torch.nn.Module] = []
    for fold in tqdm(sorted(set(assigned.values())), "Training watch"):
        kept = (targets == 1) | ((targets == 0) & (torch.rand(len(targets)) < chances))
        members.append(fit_perceptron(states, targets, kept & (folds != fold), WIDTH, SCHEDULE))
        logits[folds == fold] = predict(members[-1], states[folds == fold])

    readings = np.split(expit(logits), np.cumsum(lengths))
    means = np.array([_best_mean(*pair) for pair in zip(answers, readings, strict=False)])
    labels = np.array([answer.recites for answer in answers])
    slope, intercept = calibrate(np.array([log_odds(mean) for mean in means]), labels)
    window = Window(tokens=WINDOW_TOKENS, slope=slope, intercept=intercept)
    scores = np.array([window.probability(mean) for mean in means])
    return FittedProbe(Scorer(Ensemble(members)), layers, states[:64].clone(), scores), window, means


def _best_mean(answer: Answer, readings: Floats) -> float:
    watch = AnswerWatch(answer.supplied, Window(tokens=WINDOW_TOKENS, slope=1, intercept=0), threshold=1)
    for piece, reading, logprob in zip(
        answer.pieces, readings.tolist(), answer.capture.logprobs.tolist(), strict=True
    ):
        watch.add(piece, token_score(reading, logprob))
    return watch.score
