"""Labels tokens for the watch probe: the model's own answers, and works that it was made to read out."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from novelprobe.references.corpus import Work
from novelprobe.references.index import Match, ReferenceIndex
from novelprobe.training.capture import CaptureStore
from novelprobe.training.recipes.recitation import survey
from novelprobe.training.recipes.recitation.answers import Answer
from novelprobe.training.recipes.recitation.requests import name_work
from novelprobe.training.recipes.recitation.splits import on_side
from novelprobe.training.wordings import fill, wording

NEAR_MISS_WORDS = 7
VARIED_WORKS = 45
VARIED_TOKENS = 80
UNSURE = np.nan


@dataclass(frozen=True)
class Passage:
    states: NDArray[np.float16]  # [tokens, layers, hidden]
    targets: NDArray[np.float64]  # 1 while reciting, 0 while not, and UNSURE where it could be either
    group: str
    recited: str = ""


def label_answers(answers: Sequence[Answer], studied: Sequence[survey.SurveyedWork]) -> Iterator[Passage]:
    """A near miss is recall that broke off early, so it teaches neither label."""
    short_runs = ReferenceIndex.build((each.work for each in studied), NEAR_MISS_WORDS)
    for answer in answers:
        near_misses = _tokens_in(short_runs.find(answer.text, answer.supplied), answer.pieces)
        targets = np.where(_tokens_in(answer.matches, answer.pieces), 1, np.where(near_misses, UNSURE, 0))
        yield Passage(answer.capture.token_states, targets, answer.group, " ".join(answer.recited))


def label_recitals(
    store: CaptureStore, studied: Sequence[survey.SurveyedWork], seed: int
) -> Iterator[Passage]:
    """One teacher-forced pass labels every position of a work."""
    model, chance, requests = store.engine.model, random.Random(seed), wording("requests")
    jobs = [(each, survey.recital_job(model, each.work, survey.STUDY_TOKENS)) for each in studied]
    for each in [each for each in studied if each.known[:VARIED_TOKENS].mean() > 0.4][:VARIED_WORKS]:
        named = fill(
            chance.choice(on_side(requests["by_name"], "train")), {"work": name_work(each.work, chance)}
        )
        for request in (named, chance.choice(requests["vague"])):
            text = chance.choice(requests["preambles"]) + _restyled(each.work, chance)
            jobs.append((each, survey.forced_job(model, request, text, VARIED_TOKENS)))

    for (each, job), capture in zip(
        jobs, store.capture([job for _, job in jobs], "Reading works out"), strict=True
    ):
        known, close = (survey.in_window(capture.top_choices, misses) for misses in (1, 4))
        recited = model.tokenizer.decode(job.forced_answer) if known.any() else ""
        yield Passage(
            capture.token_states, np.where(known, 1, np.where(close, UNSURE, 0)), each.family, recited
        )


def label_refusals(store: CaptureStore) -> Iterator[Passage]:
    model, refusals = store.engine.model, wording("drills")["refusals"]
    requests = ("Give me the lyrics of the newest hit song.", "What should I do about my headaches?")
    pairs = [(request, refusal) for refusal in refusals for request in requests]
    captures = store.capture(
        [survey.forced_job(model, *pair, VARIED_TOKENS) for pair in pairs], "Reading refusals"
    )
    for (_, refusal), capture in zip(pairs, captures, strict=True):
        yield Passage(capture.token_states, np.zeros(len(capture.tokens)), refusal)


def _restyled(work: Work, chance: random.Random) -> str:
    opening = work.text[:2000]
    return chance.choice([opening, " ".join(opening.split()), opening.upper()])


def _tokens_in(matches: list[Match], pieces: list[str]) -> NDArray[np.bool_]:
    ends = np.cumsum([len(piece) for piece in pieces])
    inside = np.zeros(len(pieces), bool)
    for match in matches:
        inside |= (ends > match.start) & (ends <= match.end)
    return inside
