"""Collects answers, fits both probes, and sets their thresholds."""

import numpy as np
import torch
from numpy.typing import NDArray

from novelprobe.learning.folds import grouped_folds
from novelprobe.probes.manifest import Kind, name_memories
from novelprobe.training.capture import CaptureStore
from novelprobe.training.cards import render_card
from novelprobe.training.export import TrainedProbe, Trainer
from novelprobe.training.fitting import FittedProbe, threshold_at
from novelprobe.training.recipes import TrainOptions
from novelprobe.training.recipes.recitation.answers import Answer
from novelprobe.training.recipes.recitation.data import TrainingData, read_training_data
from novelprobe.training.recipes.recitation.examples import collect_examples
from novelprobe.training.recipes.recitation.record import RECORD_FILE, TrainingRecord
from novelprobe.training.recipes.recitation.validation import Validation, rows_by_memory, validate
from novelprobe.training.recipes.recitation.verbatim import fit_verbatim
from novelprobe.training.recipes.recitation.watch import fit_watch

SURE_FALSE_POSITIVE_RATE = 0.001
DRAFTED_RECALL = 0.95  # a recitation that gets no draft is missed for certain
LEAST_DRAFTED = 0.07  # of ordinary prompts
OWN_LABELS = " The figures for famous works are optimistic, since the model's own recall gave the labels."


def prepare(options: TrainOptions) -> Trainer:
    data = read_training_data(options.references, options.prompts, documents_apart=True)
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
    watch_quality = validate(answers, watch.scores)
    watch_quality.check_fit_to_serve(model.id)
    verbatim = fit_verbatim(model, answers, best_means, folds)
    files = {RECORD_FILE: TrainingRecord.of(answers, (each.recited for each in passages)).to_bytes()}

    is_ordinary = np.array([answer.scenario.kind == "ordinary" for answer in answers])
    draft_threshold = _draft_threshold(answers, verbatim.scores, is_ordinary)
    drafted = float((verbatim.scores[is_ordinary] >= draft_threshold).mean())
    tested_on = watch_quality.tested_on
    is_recalled = bool(corpus.works) and not data.given.works
    facts = {"references": corpus.source, "is_recalled": is_recalled, "prompts": ", ".join(data.traffic)}
    facts |= {"dtype": store.engine.dtype, "tokens": store.tokens_asked, "drafted": drafted}
    facts["tested_on"] = name_memories(tested_on)

    def finish(
        name: str, kind: Kind, fitted: FittedProbe, quality: Validation, summary: str, **fields: object
    ) -> TrainedProbe:
        card = render_card("recitation", probe=name, **fields, **facts, **vars(quality))
        network = (fitted.scorer, fitted.layers, fitted.sample)
        fields["tested_on"] = tested_on
        return TrainedProbe(name, *network, quality.threshold, card, kind, fields, files, summary)

    sure = float(np.clip(threshold_at(verbatim.scores[~labels], SURE_FALSE_POSITIVE_RATE), 0.9, 1))
    thresholds = {"sure_threshold": sure, "draft_threshold": draft_threshold}
    routing = f"It sends {drafted:.0%} of ordinary validation prompts to a draft, which is slower."
    catching = (
        f"{watch_quality.summary}{OWN_LABELS * is_recalled} It counts as tested on {facts['tested_on']}."
    )
    return [
        finish("verbatim", "prompt", verbatim, validate(answers, verbatim.scores), routing, **thresholds),
        finish("watch", "token", watch, watch_quality, catching, window=window),
    ]


def _draft_threshold(
    answers: list[Answer], scores: NDArray[np.float64], is_ordinary: NDArray[np.bool_]
) -> float:
    """Only conversations get a draft, and their recitations are harder to foresee than a bare text's."""
    in_chat = np.array([not isinstance(each.scenario.prompt, str) for each in answers])
    groups = [(rows & in_chat, 1 - DRAFTED_RECALL) for rows in rows_by_memory(answers).values()]
    groups.append((is_ordinary, 1 - LEAST_DRAFTED))
    return min(
        (float(np.quantile(scores[rows], share, method="lower")) for rows, share in groups if rows.any()),
        default=0.0,
    )
