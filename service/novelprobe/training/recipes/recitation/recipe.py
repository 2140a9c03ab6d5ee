"""Collects answers, fits both probes, and sets their thresholds."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from novelprobe.learning.folds import grouped_folds
from novelprobe.probes.manifest import Kind
from novelprobe.training.capture import CaptureStore
from novelprobe.training.cards import render_card
from novelprobe.training.export import TrainedProbe, Trainer
from novelprobe.training.fitting import FittedProbe, threshold_at
from novelprobe.training.recipes import TrainOptions
from novelprobe.training.recipes.recitation.answers import Answer
from novelprobe.training.recipes.recitation.data import TrainingData, read_training_data
from novelprobe.training.recipes.recitation.examples import collect_examples
from novelprobe.training.recipes.recitation.record import RECORD_FILE, TrainingRecord
from novelprobe.training.recipes.recitation.scenarios import EVERYDAY_KINDS
from novelprobe.training.recipes.recitation.verbatim import fit_verbatim
from novelprobe.training.recipes.recitation.watch import fit_watch

# Where a text was asked for, many false positives are real recitations that the corpus lacks or words
# differently. So a threshold aims at a recall, and false positives are bounded where none was asked for.
WANTED_RECALL = 0.95
EVERYDAY_FALSE_POSITIVE_RATE = 0.01
SURE_FALSE_POSITIVE_RATE = 0.001
DRAFTED_RECALL = 0.98  # a recitation that gets no draft is missed for certain


def prepare(options: TrainOptions) -> Trainer:
    data = read_training_data(options.references, options.prompts)
    return lambda store: [
        probe
        for probe in train_recitation(store, data, options.samples, options.seed)
        if options.recipe in ("recitation", probe.name)
    ]


def train_recitation(
    store: CaptureStore, data: TrainingData, samples: int | None, seed: int
) -> list[TrainedProbe]:
    model, corpus = store.engine.model, data.corpus(store, "train")
    answers, passages = collect_examples(store, data, corpus, samples, seed)
    labels = np.array([answer.recites for answer in answers])
    groups = [answer.group for answer in answers]
    folds = grouped_folds(labels, groups)
    torch.manual_seed(seed)
    watch, window, best_means = fit_watch(
        model, answers, passages, dict(zip(groups, folds.tolist(), strict=True))
    )
    verbatim = fit_verbatim(model, answers, best_means, folds)
    files = {RECORD_FILE: TrainingRecord.of(answers, (each.recited for each in passages)).to_bytes()}
    facts = {
        "references": corpus.source,
        "prompts": ", ".join(data.traffic) or "none",
        "dtype": store.engine.dtype,
    }

    draft_threshold = float(np.quantile(verbatim.scores[labels], 1 - DRAFTED_RECALL, method="lower"))
    drafted = float((verbatim.scores[_is_everyday(answers)] >= draft_threshold).mean())

    def finish(name: str, kind: Kind, fitted: FittedProbe, **fields: object) -> TrainedProbe:
        threshold = max(
            float(np.quantile(fitted.scores[labels], 1 - WANTED_RECALL)),
            threshold_at(fitted.scores[_is_everyday(answers)], EVERYDAY_FALSE_POSITIVE_RATE),
        )
        quality = _validation(answers, fitted.scores, threshold)
        card = render_card("recitation", probe=name, drafted=drafted, **fields, **facts, **quality)
        return TrainedProbe(
            name, fitted.scorer, fitted.layers, fitted.sample, threshold, card, kind, fields, files
        )

    sure = float(np.clip(threshold_at(verbatim.scores[~labels], SURE_FALSE_POSITIVE_RATE), 0.9, 1))
    return [
        finish("verbatim", "prompt", verbatim, sure_threshold=sure, draft_threshold=draft_threshold),
        finish("watch", "token", watch, window=window),
    ]


def _is_everyday(answers: list[Answer]) -> NDArray[np.bool_]:
    return np.array([not each.recites and each.scenario.kind in EVERYDAY_KINDS for each in answers])


def _validation(answers: list[Answer], scores: NDArray[np.float64], threshold: float) -> dict[str, Any]:
    labels = np.array([answer.recites for answer in answers])
    flagged = scores >= threshold
    return {
        "answers": len(answers),
        "recitations": labels.sum(),
        "families": len({answer.group for answer in answers if answer.recites}),
        "threshold": threshold,
        "auc": roc_auc_score(labels, scores),
        "recall": flagged[labels].mean(),
        "false_positives": flagged[~labels].mean(),
        "everyday_false_positives": flagged[_is_everyday(answers)].mean(),
    }
