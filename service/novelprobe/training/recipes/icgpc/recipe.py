"""Fits several networks on the model's choices, and keeps the one that transfers best."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from novelprobe.errors import InputError
from novelprobe.files.tables import read_texts
from novelprobe.model.tokenizer import user_turn
from novelprobe.training.candidates import (
    LARGE,
    SMALL,
    Candidate,
    best_of_each_kind,
    choose,
    fit_encoder,
    fit_lines,
)
from novelprobe.training.capture import CaptureStore
from novelprobe.training.cards import markdown_table, render_card
from novelprobe.training.export import TrainedProbe, Trainer
from novelprobe.training.labelled import Labelled, capture_states, split_rows
from novelprobe.training.recipes import TrainOptions
from novelprobe.training.recipes.icgpc.choice import (
    SENTENCE_WORDS,
    capture_choices,
    pick_balanced,
    read_template,
    usable,
    write_sentences,
)
from novelprobe.training.texts import LabelledTexts, instructions

MIN_SENTENCES = 50
HELD_OUT = 0.1
CARD_COLUMNS = (
    *("Network", "In-domain accuracy", "In-domain AUC"),
    *("Validation accuracy", "Transfer accuracy", "Transfer AUC"),
)
DEFAULT_SAMPLES = 3200


@dataclass(frozen=True)
class ChoiceInputs:
    given: list[str] | None
    source: str
    template: str | None

    def sentences(self, store: CaptureStore, count: int, seed: int) -> list[str]:
        if self.given is None:
            sentences = write_sentences(store, count, seed)
        else:
            sentences = random.Random(seed).sample(self.given, len(self.given))
        if (found := min(len(sentences), count)) < MIN_SENTENCES:
            raise InputError(
                f"Training needs {MIN_SENTENCES} distinct sentences of {SENTENCE_WORDS[0]} to "
                f"{SENTENCE_WORDS[-1]} words, and has {found}. Give more with --texts and --samples."
            )
        return sentences[:count]


def read_choice_inputs(texts: Path | None, template: Path | None) -> ChoiceInputs:
    return ChoiceInputs(
        usable([text for text, _ in read_texts(texts, ("text", "sentence", "prompt"))]) if texts else None,
        texts.name if texts else "the model's own writing",
        read_template(template) if template else None,
    )


def as_requests(store: CaptureStore, prompts: LabelledTexts) -> Labelled:
    """Each text is one user message, as on /v1/audit."""
    turns = [user_turn(text) for text in prompts.texts]
    return Labelled(capture_states(store, turns, f"Capturing {prompts.source}"), prompts.labels)


def split_choices(choices: Labelled, seed: int) -> list[Labelled]:
    return [choices.part(rows) for rows in split_rows(choices.labels, HELD_OUT, seed)]


def fit_candidates(
    training: Labelled, validation: Labelled, encoders: Sequence[str], seed: int
) -> list[Candidate]:
    fitted = [fit_encoder(kind, training, validation, seed) for kind in tqdm(encoders, "Training networks")]
    return fitted + fit_lines(training)


def prepare(options: TrainOptions) -> Trainer:
    inputs = read_choice_inputs(options.texts, options.template)
    return lambda store: [train_icgpc(store, inputs, options.samples or DEFAULT_SAMPLES, options.seed)]


def train_icgpc(store: CaptureStore, inputs: ChoiceInputs, count: int, seed: int) -> TrainedProbe:
    sentences = inputs.sentences(store, count, seed)
    choice = pick_balanced(store, sentences, inputs.template)
    choices = capture_choices(store, choice, sentences)
    training, validation, test = split_choices(choices, seed)
    transfer_validation = as_requests(store, instructions("validation"))
    # A small run is a trial, and would spend most of its time on the whole benchmark.
    transfer_test = as_requests(store, instructions("test").balanced(count, seed))
    candidates = fit_candidates(training, validation, (SMALL, LARGE), seed)
    finalists = best_of_each_kind(candidates, transfer_validation)
    best = choose(finalists, transfer_validation)

    def row(each: Candidate) -> list[str]:
        cut, logits = each.cut(transfer_validation), each.logits(transfer_test.states)
        return [
            each.name + " (this bundle)" * (each is best),
            f"{each.accuracy(test):.1%}",
            f"{each.auc(test):.3f}",
            f"{cut.correct(each.logits(transfer_validation.states), transfer_validation.labels).mean():.1%}",
            f"{cut.correct(logits, transfer_test.labels).mean():.1%}",
            f"{cut.auc(logits, transfer_test.labels):.3f}",
        ]

    scorer = best.scorer(transfer_validation)
    card = render_card(
        "icgpc",
        table=markdown_table(CARD_COLUMNS, list(map(row, finalists))),
        choices=choices,
        source=inputs.source,
        test=test,
        transfer_test=transfer_test,
        transfer_validation=transfer_validation,
        copying="memorized" if scorer.slope > 0 else "novel",
        system=choice.messages("...")[0]["content"],
    )
    return TrainedProbe("icgpc", scorer, best.layers, transfer_test.states[:, best.layers], 0.5, card)
