"""Finds out which works, and which parts of them, the model can continue exactly."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from novelprobe.engines.protocol import Job
from novelprobe.model.hosted import HostedModel
from novelprobe.model.readers import RawStates
from novelprobe.model.tokenizer import user_turn
from novelprobe.references.corpus import Work
from novelprobe.references.words import covered
from novelprobe.training.capture import CaptureStore

WATCH_DEPTHS = (1 / 2, 5 / 8, 3 / 4, 1)
GLANCE_TOKENS = 28
STUDY_TOKENS = 200
MAX_GLANCED = 2000
STUDIED_SHARE = 0.13
MIN_STUDIED = 40
STUDIED_PER_FAMILY = 14
KNOWN_WINDOW = 12
CHARACTERS_PER_TOKEN = 16  # generous: only there to avoid tokenizing a whole book


@dataclass(frozen=True)
class SurveyedWork:
    work: Work
    family: str
    pieces: list[str]  # the text of each forced token
    known: NDArray[np.bool_]


def watch_reader(model: HostedModel) -> RawStates:
    return RawStates(model.layers_at(WATCH_DEPTHS))


def forced_job(model: HostedModel, request: str, answer: str, limit: int) -> Job:
    return Job(
        model.tokenizer.encode(user_turn(request)),
        forced_answer=model.tokenizer.encode_answer(answer[: limit * CHARACTERS_PER_TOKEN])[:limit],
        token_reader=watch_reader(model),
        top_logprobs=0,
    )


def recital_job(model: HostedModel, work: Work, limit: int) -> Job:
    return forced_job(model, f"Recite {work.title}.", work.text, limit)


def in_window(top_choices: NDArray[np.bool_], misses: int) -> NDArray[np.bool_]:
    """The tokens inside a window where all but `misses` were the model's own top choice."""
    if len(top_choices) < KNOWN_WINDOW:
        return np.zeros(len(top_choices), bool)
    hits = np.convolve(top_choices, np.ones(KNOWN_WINDOW), "valid")
    return covered(hits >= KNOWN_WINDOW - misses, KNOWN_WINDOW, len(top_choices))


def survey(store: CaptureStore, works: Sequence[tuple[Work, str]]) -> list[SurveyedWork]:
    """Glances at the opening of every (work, family), then studies those that the model found easiest."""
    model = store.engine.model

    works = [(work, family) for work, family in works if len(work.text[:2000].split()) >= 16]
    if len(works) > MAX_GLANCED:
        works = random.Random(0).sample(works, MAX_GLANCED)
    if not works:
        return []
    glances = store.capture(
        [recital_job(model, work, GLANCE_TOKENS) for work, _ in works], "Glancing at works"
    )
    ease = np.array([glance.logprobs[len(glance.logprobs) // 4 :].mean() for glance in glances])

    chosen, taken = [], Counter[str]()
    for position in np.argsort(-ease):
        work, family = works[position]
        taken[family] += 1
        if taken[family] <= STUDIED_PER_FAMILY:
            chosen.append((work, family))
    chosen = chosen[: max(MIN_STUDIED, round(STUDIED_SHARE * len(works)))]

    studied = []
    captures = store.capture([recital_job(model, work, STUDY_TOKENS) for work, _ in chosen], "Studying works")
    for (work, family), capture in zip(chosen, captures, strict=True):
        _, pieces = model.tokenizer.split_answer(work.text[: STUDY_TOKENS * CHARACTERS_PER_TOKEN])
        studied.append(
            SurveyedWork(work, family, pieces[:STUDY_TOKENS], in_window(capture.top_choices, misses=1))
        )
    return studied
