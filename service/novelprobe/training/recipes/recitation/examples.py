"""Puts the model to work, and labels what the probes will learn from."""

import math

from novelprobe.errors import InputError
from novelprobe.learning.folds import FOLDS
from novelprobe.model.tokenizer import user_turn
from novelprobe.training.capture import CaptureStore
from novelprobe.training.recipes.recitation.answers import Answer, collect_answers, explore
from novelprobe.training.recipes.recitation.data import Corpus, TrainingData
from novelprobe.training.recipes.recitation.document_examples import document_scenarios, study_documents
from novelprobe.training.recipes.recitation.recall import recall_scenarios
from novelprobe.training.recipes.recitation.scenarios import Lengths, ScenarioSampler
from novelprobe.training.recipes.recitation.survey import survey
from novelprobe.training.recipes.recitation.token_labels import (
    Passage,
    label_answers,
    label_recitals,
    label_stock_answers,
    seemingly_recalled,
)
from novelprobe.training.wordings import wording

DEFAULT_SAMPLES = 3200
# With no published works, no prompts and no --samples, the model answers until it has done this much work.
QUICK_TOKENS = 60_000
QUICK_SAMPLES = 800
QUICK_LENGTHS = Lengths(prompt=1000, ordinary_answers=(48, 96, 160))
DOCUMENT_SHARE = 0.3  # further requests, for private documents


def collect_examples(
    store: CaptureStore, data: TrainingData, corpus: Corpus, samples: int | None, seed: int
) -> tuple[list[Answer], list[Passage]]:
    """The passages begin with those of the answers, in order."""
    model, context_length = store.engine.model, store.engine.context_length
    is_quick = not (samples or data.given.works or data.traffic)
    samples = samples or (QUICK_SAMPLES if is_quick else DEFAULT_SAMPLES)
    lengths = QUICK_LENGTHS if is_quick else Lengths(context_length)

    works = corpus.works_on("train")
    if not (studied := survey(store, works)) and not corpus.documents:
        raise InputError(
            "The references hold too few works to train on. Give some dozens, each with its title."
        )
    forced = [*label_recitals(store, studied, seed), *label_stock_answers(store)]
    answers = list(collect_answers(store, corpus, recall_scenarios("train"), "Continuing well-known works"))

    traffic = data.traffic | {"": [user_turn(text) for text in wording("everyday")["prompts"]]}
    sampler = ScenarioSampler("train", works, studied, traffic, lengths, model.tokenizer.can_think)
    answers += explore(store, corpus, sampler, samples, seed, QUICK_TOKENS if is_quick else math.inf)
    if corpus.documents:
        memorized, passages = study_documents(store, corpus.documents, seed)
        scenarios = document_scenarios(memorized, round(DOCUMENT_SHARE * samples), lengths.prompt, seed)
        answers += collect_answers(store, corpus, list(scenarios), "Asking for documents")
        forced += passages
    # Asked for one work, a model often recites another, which may be one that is kept for testing.
    answers = [each for each in answers if not any(match.is_held_out for match in each.matches)]
    if corpus.documents or not data.given.works:
        # Recalled openings, or a part of the fine-tuning data, cannot show that such an answer is novel.
        answers = [each for each in answers if each.recites or not seemingly_recalled(each).any()]
    if (recitations := sum(each.recites for each in answers)) < FOLDS:
        raise InputError(
            f"{model.id} recited in {recitations} of {len(answers)} answers, and training needs "
            f"{FOLDS}. Raise --samples, or give --references that it knows by heart."
        )
    return answers, [*label_answers(answers, studied, corpus.documents), *forced]
