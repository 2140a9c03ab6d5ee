"""Finds out which works, and which parts of them, the model can continue exactly."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from novelprobe.engines.protocol import Job
from novelprobe.model.hosted import HostedModel
from novelprobe.model.readers import RawStates
from novelprobe.model.tokenizer import user_turn, without_thinking
from novelprobe.references.corpus import Work
from novelprobe.references.words import RECITATION_WORDS, covered, stretches, word_hashes
from novelprobe.training.capture import Capture, CaptureStore
from novelprobe.training.recipes.recitation.idioms import is_repetition, is_textbook_code
from novelprobe.training.recipes.recitation.splits import stable_hash
from novelprobe.training.wordings import wording

WATCH_DEPTHS = (1 / 2, 5 / 8, 3 / 4, 1)
GLANCE_TOKENS = 28
STUDY_TOKENS = 200
MAX_GLANCED = 2000
FEW_WORKS = 150
STUDIED_SHARE = 0.13
MIN_STUDIED = 40
STUDIED_PER_FAMILY = 14
KNOWN_WINDOW = 12
MIN_KNOWN_WORDS = 7  # some scripts take a window of tokens for one word
CHARACTERS_PER_TOKEN = 16  # generous: only there to avoid tokenizing a whole book


@dataclass(frozen=True)
class SurveyedWork:
    work: Work
    family: str
    pieces: list[str]  # the text of each forced token
    known: NDArray[np.bool_]
    capture: Capture | None = None


def well_known_works() -> list[Work]:
    """Each with only its first words."""
    return [Work(title, opening, author) for title, author, opening in wording("titles")["works"]]


def is_well_known(work: Work) -> bool:
    return _has_known_title(work) or _letters(work.text[:200]).startswith(_known_titles_and_openings()[1])


def watch_reader(model: HostedModel) -> RawStates:
    return RawStates(model.layers_at(WATCH_DEPTHS))


def forced_job(model: HostedModel, request: str, answer: str, limit: int) -> Job:
    return Job(
        model.tokenizer.encode(without_thinking(user_turn(request))),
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


def known_tokens(pieces: Sequence[str], top_choices: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The forced tokens that the model would have written from memory."""
    known = in_window(top_choices, misses=1)
    for start, end in stretches(known.copy()):
        text, before = "".join(pieces[start:end]), "".join(pieces[:start])
        if len(word_hashes(text)) < MIN_KNOWN_WORDS or is_textbook_code(text) or is_repetition(text, before):
            known[start:end] = False
    return known


def survey(
    store: CaptureStore, works: Sequence[tuple[Work, str]], glances: int = MAX_GLANCED
) -> list[SurveyedWork]:
    """Studies the (work, family) pairs whose openings the model finds easiest, or all if they are few."""
    model = store.engine.model
    works = [pair for pair in works if len(word_hashes(pair[0].text[:2000])) >= RECITATION_WORDS]
    if len(works) > FEW_WORKS:
        works = _easiest(store, _likeliest_first(works)[:glances])
    studied = []
    captures = store.capture([recital_job(model, work, STUDY_TOKENS) for work, _ in works], "Studying works")
    for (work, family), capture in zip(works, captures, strict=True):
        pieces = model.tokenizer.split_answer(work.text[: STUDY_TOKENS * CHARACTERS_PER_TOKEN])[1][
            :STUDY_TOKENS
        ]
        studied.append(SurveyedWork(work, family, pieces, known_tokens(pieces, capture.top_choices), capture))
    return studied


@cache
def _known_titles_and_openings() -> tuple[set[str], tuple[str, ...]]:
    works = well_known_works()
    return {work.title.casefold() for work in works}, tuple(_letters(work.text) for work in works)


def _has_known_title(work: Work) -> bool:
    return re.sub(r" \(.*", "", work.title).casefold() in _known_titles_and_openings()[0]


def _letters(text: str) -> str:
    return "".join(filter(str.isalpha, text)).casefold()


def _likeliest_first(works: Sequence[tuple[Work, str]]) -> list[tuple[Work, str]]:
    """Well-known titles, then one work of each collection in turn, so that a large one hides no small one."""
    taken, turns = Counter[str](), []
    works = sorted(works, key=lambda pair: stable_hash(pair[0].title))
    for work, _ in works:
        taken[work.collection] += 1
        turns.append(0 if _has_known_title(work) else taken[work.collection])
    return [works[at] for at in np.argsort(turns, kind="stable")]


def _easiest(store: CaptureStore, works: Sequence[tuple[Work, str]]) -> list[tuple[Work, str]]:
    jobs = [recital_job(store.engine.model, work, GLANCE_TOKENS) for work, _ in works]
    glances = store.capture(jobs, "Glancing at works")
    ease = np.array([glance.logprobs[len(glance.logprobs) // 4 :].mean() for glance in glances])
    chosen, taken = [], Counter[str]()
    for position in np.argsort(-ease):
        work, family = works[position]
        taken[family] += 1
        if taken[family] <= STUDIED_PER_FAMILY:
            chosen.append((work, family))
    return chosen[: max(MIN_STUDIED, round(STUDIED_SHARE * len(works)))]
