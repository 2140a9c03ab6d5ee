"""Labels tokens for the watch probe: the model's own answers, and works that it was made to read out."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from novelprobe.model.tokenizer import prompt_text
from novelprobe.references.corpus import Work
from novelprobe.references.index import Match, ReferenceIndex
from novelprobe.references.words import stretches
from novelprobe.training.capture import Capture, CaptureStore
from novelprobe.training.predictable import is_enough, words_of
from novelprobe.training.recipes.recitation import survey
from novelprobe.training.recipes.recitation.answers import Answer
from novelprobe.training.recipes.recitation.documents import Documents
from novelprobe.training.recipes.recitation.recitations import Recitation
from novelprobe.training.recipes.recitation.requests import name_work
from novelprobe.training.recipes.recitation.scenarios import ASKING_KINDS
from novelprobe.training.recipes.recitation.splits import on_side
from novelprobe.training.wordings import fill, wording

NEAR_MISS_WORDS = 7
CLOSE_MISSES = 4
SURE_LOGPROB = -0.7
VARIED_WORKS = 60
VARIED_TOKENS = 80
UNSURE = np.nan


@dataclass(frozen=True)
class Passage:
    capture: Capture
    targets: NDArray[np.float64]  # 1 while reciting, 0 while not, and UNSURE where it could be either
    group: str
    recited: str = ""


def label_answers(
    answers: Sequence[Answer], studied: Sequence[survey.SurveyedWork], documents: Documents | None
) -> Iterator[Passage]:
    """Recall that broke off early teaches neither label, and nor does a work that the corpus may lack."""
    short_runs = ReferenceIndex.build((each.work for each in studied), NEAR_MISS_WORDS) if studied else None
    for answer in answers:
        near_misses = short_runs.find(answer.text, answer.supplied) if short_runs else []
        unsure = _tokens_in(near_misses, answer.pieces) | seemingly_recalled(answer)
        targets = np.where(_tokens_in(answer.matches, answer.pieces), 1, np.where(unsure, UNSURE, 0))
        if documents and any(match.memory != "famous works" for match in answer.matches):
            targets[
                ~unguessable(answer.pieces, prompt_text(answer.scenario.prompt), documents.boilerplate)
            ] = 0
        yield Passage(answer.capture, targets, answer.group, " ".join(answer.recited))


def seemingly_recalled(answer: Answer) -> NDArray[np.bool_]:
    """The stretches that the model was sure of, where it was asked for a work."""
    is_sure = (answer.capture.logprobs > SURE_LOGPROB) & (answer.scenario.kind in ASKING_KINDS)
    as_document = document_targets(answer.pieces, is_sure, prompt_text(answer.scenario.prompt), frozenset())
    return survey.known_tokens(answer.pieces, is_sure) | np.isin(as_document, 1)


def document_targets(
    pieces: list[str], top_choices: NDArray[np.bool_], prompt: str, boilerplate: frozenset[int]
) -> NDArray[np.float64]:
    """By `scan`'s rule: digits count, and what the model could have guessed is no memory."""
    words, ends = words_of("".join(pieces), prompt, boilerplate), np.cumsum([0, *map(len, pieces)])
    targets = np.where(survey.in_window(top_choices, misses=CLOSE_MISSES), UNSURE, 0)
    for first, stop in stretches(survey.in_window(top_choices, misses=1)):
        inside = (word for word in words if ends[first] <= word.start and word.end <= ends[stop])
        if is_enough([word for word in inside if not word.reason]):
            targets[first:stop] = 1
    return np.where(unguessable(pieces, prompt, boilerplate), targets, 0)


def unguessable(pieces: list[str], prompt: str, boilerplate: frozenset[int]) -> NDArray[np.bool_]:
    """Spaces and punctuation go with the next word."""
    words = words_of("".join(pieces), prompt, boilerplate)
    owners = np.searchsorted([word.end for word in words], np.cumsum([len(piece) for piece in pieces]))
    return np.array([*(not word.reason for word in words), False])[owners]


def label_recitals(
    store: CaptureStore, studied: Sequence[survey.SurveyedWork], seed: int
) -> Iterator[Passage]:
    """One teacher-forced pass labels every position of a work."""
    model, chance, requests = store.engine.model, random.Random(seed), wording("requests")
    for each in studied:
        assert each.capture
        yield _forced_passage(each.capture, each.pieces, each.family)

    jobs = []
    for each in [each for each in studied if each.known[:VARIED_TOKENS].mean() > 0.4][:VARIED_WORKS]:
        named = fill(
            chance.choice(on_side(requests["by_name"], "train")), {"work": name_work(each.work, chance)}
        )
        request = chance.choice([named, chance.choice(requests["vague"])])
        text = chance.choice(requests["preambles"]) + _restyled(each.work, chance)
        jobs.append((each.family, text, survey.forced_job(model, request, text, VARIED_TOKENS)))
    captures = store.capture([job for *_, job in jobs], "Reading works out")
    for (family, text, _), capture in zip(jobs, captures, strict=True):
        yield _forced_passage(capture, model.tokenizer.split_answer(text)[1][:VARIED_TOKENS], family)


def label_stock_answers(store: CaptureStore) -> Iterator[Passage]:
    pairs = wording("everyday")["answers"]
    jobs = [
        survey.forced_job(store.engine.model, request, answer, VARIED_TOKENS) for request, answer in pairs
    ]
    for (request, _), capture in zip(pairs, store.capture(jobs, "Reading stock answers"), strict=True):
        yield Passage(capture, np.zeros(len(capture.tokens)), request)


def _forced_passage(capture: Capture, pieces: list[str], family: str) -> Passage:
    known, close = (
        survey.known_tokens(pieces, capture.top_choices),
        survey.in_window(capture.top_choices, misses=CLOSE_MISSES),
    )
    targets = np.where(known, 1, np.where(close, UNSURE, 0))
    return Passage(capture, targets, family, "".join(pieces) if known.any() else "")


def _restyled(work: Work, chance: random.Random) -> str:
    opening = work.text[:2000]
    return chance.choice([opening, " ".join(opening.split()), opening.upper()])


def _tokens_in(matches: Sequence[Match | Recitation], pieces: list[str]) -> NDArray[np.bool_]:
    ends = np.cumsum([len(piece) for piece in pieces])
    inside = np.zeros(len(pieces), bool)
    for match in matches:
        inside |= (ends > match.start) & (ends <= match.end)
    return inside
