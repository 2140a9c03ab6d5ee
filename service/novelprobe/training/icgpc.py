"""The paper's recipe: learn the model's copy-or-compose choice, then transfer it to ordinary prompts."""

import copy
import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score
from tqdm import tqdm

from novelprobe.engines.chat import user_turn
from novelprobe.engines.protocol import Job, RawStates
from novelprobe.errors import InputError
from novelprobe.tables import read_texts
from novelprobe.training.capture import CaptureStore
from novelprobe.training.cards import markdown_table, render_card
from novelprobe.training.choice import (
    SENTENCE_WORDS,
    offer,
    pick_balanced,
    read_template,
    usable,
    write_sentences,
)
from novelprobe.training.export import TrainedProbe
from novelprobe.training.fitting import Schedule, fit_epochs, predict
from novelprobe.training.network import PAPER_SIZES, LayerEncoder, Scorer
from novelprobe.training.wordings import wording

MIN_SENTENCES = 50
SCHEDULES = {"small": Schedule(10, 16, 3e-4), "large": Schedule(10, 16, 1e-4)}
PATIENCE = 2  # epochs
# The large network costs far more on every request, so it must win by more than validation's noise.
HANDICAPS = {"small": 0.0, "large": 0.05}


@dataclass(frozen=True)
class Labelled:
    states: torch.Tensor
    labels: NDArray[np.bool_]

    def part(self, rows: slice) -> "Labelled":
        return Labelled(self.states[rows], self.labels[rows])

    def auc(self, network: torch.nn.Module) -> float:
        return float(roc_auc_score(self.labels, predict(network, self.states)))

    def accuracy(self, network: torch.nn.Module, threshold: float) -> float:
        return float(np.mean((predict(network, self.states) >= threshold) == self.labels))


@dataclass(frozen=True)
class Candidate:
    size: str
    network: LayerEncoder
    scorer: Scorer
    threshold: float


@dataclass(frozen=True)
class ChoiceInputs:
    sentences: list[str] | None
    source: str
    template: str | None


def read_choice_inputs(texts: Path | None, template: Path | None) -> ChoiceInputs:
    return ChoiceInputs(
        usable([text for text, _ in read_texts(texts, ("text", "sentence", "prompt"))]) if texts else None,
        texts.name if texts else "the model's own writing",
        read_template(template) if template else None,
    )


def train_icgpc(store: CaptureStore, inputs: ChoiceInputs, count: int, seed: int) -> TrainedProbe:
    sentences = _sentences(store, inputs.sentences, count, seed)
    choice = pick_balanced(store, sentences, inputs.template)
    states, labels = zip(*offer(store, choice, sentences, "Capturing choices"), strict=True)
    choices = Labelled(torch.from_numpy(np.stack(states)), np.array(labels))
    tenth = max(len(labels) // 10, 10)
    test, validation, training = map(
        choices.part, (slice(tenth), slice(tenth, 2 * tenth), slice(2 * tenth, None))
    )
    if any(len(set(part.labels.tolist())) < 2 for part in (test, validation, training)):
        raise InputError(f"{len(labels)} sentences gave too few examples of one choice. Raise --samples.")

    transfer_validation, transfer_test = _transfer_set(store, "validation"), _transfer_set(store, "test")
    candidates = [_candidate(size, training, validation, transfer_validation, seed) for size in SCHEDULES]
    best = max(candidates, key=lambda each: transfer_validation.auc(each.scorer) - HANDICAPS[each.size])
    rows = [
        [
            each.size + " (this bundle)" * (each is best),
            f"{test.accuracy(each.network, 0):.1%}",
            f"{test.auc(each.network):.3f}",
            f"{transfer_validation.accuracy(each.scorer, each.threshold):.1%}",
            f"{transfer_test.accuracy(each.scorer, each.threshold):.1%}",
            f"{transfer_test.auc(each.scorer):.3f}",
        ]
        for each in candidates
    ]
    columns = [
        "Network",
        "In-domain accuracy",
        "In-domain AUC",
        "Validation accuracy",
        "Transfer accuracy",
        "Transfer AUC",
    ]
    card = render_card(
        "icgpc",
        table=markdown_table(columns, rows),
        sentences=len(labels),
        source=inputs.source,
        copied=choices.labels.mean(),
        test=test,
        transfer_test=transfer_test,
        transfer_validation=transfer_validation,
        best=best,
        system=choice.messages("...")[0]["content"],
    )
    return TrainedProbe(
        "icgpc", best.scorer, store.engine.model.all_layers, transfer_test.states, best.threshold, card
    )


def _sentences(store: CaptureStore, given: list[str] | None, count: int, seed: int) -> list[str]:
    sentences = (
        write_sentences(store, count, seed)
        if given is None
        else random.Random(seed).sample(given, len(given))
    )
    if (found := min(len(sentences), count)) < MIN_SENTENCES:
        raise InputError(
            f"Training needs {MIN_SENTENCES} distinct sentences of {SENTENCE_WORDS[0]} to "
            f"{SENTENCE_WORDS[-1]} words, and has {found}. Give more with --texts and --samples."
        )
    return sentences[:count]


def _transfer_set(store: CaptureStore, part: str) -> Labelled:
    model, prompts = store.engine.model, wording("transfer")[part]
    jobs = [
        Job(model.tokenizer.encode(user_turn(text)), prompt_readers=(RawStates(model.all_layers),))
        for text in prompts["recall"] + prompts["compose"]
    ]
    states = np.stack([capture.prompt_states for capture in store.capture(jobs, f"Capturing {part} prompts")])
    return Labelled(torch.from_numpy(states), np.arange(len(jobs)) < len(prompts["recall"]))


def _candidate(
    size: str, training: Labelled, validation: Labelled, transfer: Labelled, seed: int
) -> Candidate:
    """Keeps the epoch that is best in domain, then maps labels and sets the threshold on `transfer`."""
    torch.manual_seed(seed)
    network = LayerEncoder(training.states, PAPER_SIZES[size])
    targets, schedule = torch.from_numpy(training.labels).float(), SCHEDULES[size]
    epochs = fit_epochs(network, training.states, targets, torch.arange(len(targets)), schedule)
    best, best_auc, best_epoch = network, 0.0, 0
    for epoch in tqdm(epochs, f"Training the {size} network", schedule.epochs):
        if (auc := validation.auc(network)) > best_auc:
            best, best_auc, best_epoch = copy.deepcopy(network), auc, epoch
        elif epoch - best_epoch >= PATIENCE:
            break

    # Logits on ordinary prompts lie far from those of training, so they are spread over (0, 1) anew.
    logits = predict(best, transfer.states)
    slope = (1 if transfer.auc(best) >= 0.5 else -1) / max(float(logits.std()), 0.1)
    scorer = Scorer(best, slope, -slope * float(logits.mean()))
    scores = predict(scorer, transfer.states)
    ranked = np.sort(scores)
    threshold = max(
        (ranked[1:] + ranked[:-1]) / 2, key=lambda cut: np.mean((scores >= cut) == transfer.labels)
    )
    return Candidate(size, best, scorer, float(threshold))
