"""The default recipe: `verbatim` and `watch`, both learned from what the model really recites."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from novelprobe.errors import InputError
from novelprobe.training.answers import Answer, explore
from novelprobe.training.capture import CaptureStore
from novelprobe.training.cards import render_card
from novelprobe.training.export import TrainedProbe
from novelprobe.training.fitting import threshold_at
from novelprobe.training.folds import FOLDS, assign_folds
from novelprobe.training.materials import Materials
from novelprobe.training.record import RECORD_FILE, TrainingRecord
from novelprobe.training.scenarios import ASKING_KINDS, ScenarioDrawer
from novelprobe.training.splits import side_of
from novelprobe.training.survey import survey
from novelprobe.training.token_labels import label_answers, label_recitals, label_refusals
from novelprobe.training.verbatim import fit_verbatim
from novelprobe.training.watch import fit_watch

# Where a text was asked for, many false positives are real recitations that the corpus lacks or words
# differently. So a threshold aims at a recall, and false positives are bounded where none was asked for.
WANTED_RECALL = 0.95
EVERYDAY_FALSE_POSITIVE_RATE = 0.01
SURE_FALSE_POSITIVE_RATE = 0.001
DRAFTED_RECALL = 0.98  # a recitation that gets no draft is missed for certain
MIN_RECITATIONS = FOLDS


def train_recitation(
    store: CaptureStore, materials: Materials, samples: int, seed: int
) -> list[TrainedProbe]:
    model, library = store.engine.model, materials.library(store)
    shelf = library.shelf("train")
    if not (studied := survey(store, shelf)):
        raise InputError(
            "The references hold too few works to train on. Give some dozens, each with its title."
        )
    drawer = ScenarioDrawer("train", shelf, studied, materials.prompts, store.engine.context_length)
    # Asked for one work, a model often recites another, which may be one that is kept for testing.
    answers = [
        each
        for each in explore(store, library, drawer, samples, seed)
        if "test" not in map(side_of, each.families)
    ]
    labels = np.array([answer.recites for answer in answers])
    if labels.sum() < MIN_RECITATIONS:
        raise InputError(
            f"{model.id} recited in {labels.sum()} of {len(answers)} answers, and training needs "
            f"{MIN_RECITATIONS}. Raise --samples, or give --references that it knows by heart."
        )

    passages = [
        *label_answers(answers, studied),
        *label_recitals(store, studied, seed),
        *label_refusals(store),
    ]
    assigned = assign_folds([answer.group for answer in answers], labels.tolist())
    torch.manual_seed(seed)
    watch = fit_watch(model, answers, passages, assigned)
    verbatim = fit_verbatim(model, answers, watch.best_means, assigned)
    files = {RECORD_FILE: TrainingRecord.of(answers, (each.recited for each in passages)).to_bytes()}
    facts = {"references": library.source, "prompts": materials.prompt_source, "dtype": store.engine.dtype}

    draft_threshold = float(np.quantile(verbatim.scores[labels], 1 - DRAFTED_RECALL, method="lower"))
    drafted = float((verbatim.scores[_is_everyday(answers)] >= draft_threshold).mean())

    def finish(name: str, scores: NDArray[np.float64]) -> dict[str, Any]:
        threshold = max(
            float(np.quantile(scores[labels], 1 - WANTED_RECALL)),
            threshold_at(scores[_is_everyday(answers)], EVERYDAY_FALSE_POSITIVE_RATE),
        )
        card = render_card(
            "recitation",
            probe=name,
            drafted=drafted,
            draft_threshold=draft_threshold,
            **facts,
            **_validation(answers, scores, threshold),
        )
        return {"name": name, "threshold": threshold, "card": card, "extra_files": files}

    sure = max(threshold_at(verbatim.scores[~labels], SURE_FALSE_POSITIVE_RATE), 0.9)
    return [
        TrainedProbe(
            scorer=verbatim.scorer,
            layers=verbatim.layers,
            sample=verbatim.sample,
            sure_threshold=sure,
            draft_threshold=draft_threshold,
            **finish("verbatim", verbatim.scores),
        ),
        TrainedProbe(
            scorer=watch.scorer,
            layers=watch.layers,
            sample=watch.sample,
            window=watch.window,
            **finish("watch", watch.scores),
        ),
    ]


def _is_everyday(answers: list[Answer]) -> NDArray[np.bool_]:
    return np.array([not each.recites and each.scenario.kind not in ASKING_KINDS for each in answers])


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
