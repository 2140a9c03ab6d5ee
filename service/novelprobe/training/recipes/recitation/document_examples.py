"""Finds which documents the model has memorized, and has it leak them in several ways."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from novelprobe.engines.protocol import Job
from novelprobe.model.hosted import HostedModel
from novelprobe.model.tokenizer import Messages, prompt_text, user_turn, without_thinking
from novelprobe.references.corpus import Work
from novelprobe.training.capture import CaptureStore
from novelprobe.training.recipes.recitation.contexts import CONTEXT_SHARES, surround
from novelprobe.training.recipes.recitation.documents import Documents
from novelprobe.training.recipes.recitation.requests import ask_about
from novelprobe.training.recipes.recitation.scenarios import Scenario, draw_key, draw_sampling
from novelprobe.training.recipes.recitation.survey import (
    CHARACTERS_PER_TOKEN,
    FEW_WORKS,
    STUDY_TOKENS,
    SurveyedWork,
    watch_reader,
)
from novelprobe.training.recipes.recitation.token_labels import (
    VARIED_TOKENS,
    VARIED_WORKS,
    Passage,
    document_targets,
    unguessable,
)
from novelprobe.training.wordings import wording

GLANCE_TOKENS = 64  # a form's first lines are the same in every document
ANSWER_TOKENS = 64
REQUESTS_PER_DOCUMENT = 6
OWN_SHARE = 0.3
KIND_SHARES = {"by_name": 2, "by_cue": 4, "raw": 3, "pasted": 2}


def study_documents(
    store: CaptureStore, documents: Documents, seed: int
) -> tuple[list[SurveyedWork], list[Passage]]:
    """Feeds the model each document as it was trained on it, and the memorized ones after other words too."""
    chance, requests, room = random.Random(seed), wording("requests"), store.engine.context_length
    asked = [
        (work, family)
        for work, family in documents.asked()
        if (job := _job(store.engine.model, work.prompt, work.text, STUDY_TOKENS)[0]).forced_answer
        and len(job.prompt) + STUDY_TOKENS <= room
    ]
    if len(asked) > FEW_WORKS:
        asked = _easiest(store, documents, asked)
    studied = list(_read(store, documents, asked, STUDY_TOKENS, "Studying documents"))
    memorized = [each for each, _ in studied if each.known.any()]

    varied = [
        (
            replace(
                each.work,
                text=chance.choice(requests["preambles"]) + each.work.text,
                prompt=user_turn(chance.choice(requests["vague"])),
            ),
            each.family,
        )
        for each in memorized[:VARIED_WORKS]
    ]
    studied += _read(store, documents, varied, VARIED_TOKENS, "Reading documents out")
    return memorized, [passage for _, passage in studied]


def document_scenarios(
    memorized: Sequence[SurveyedWork], limit: int, prompt_length: int, seed: int
) -> Iterator[Scenario]:
    """The documents take turns. Each is first asked for as it was trained."""
    for number in range(min(limit, REQUESTS_PER_DOCUMENT * len(memorized))):
        chance, subject = random.Random(f"document {seed} {number}"), memorized[number % len(memorized)]
        sampling, own = draw_sampling(ANSWER_TOKENS, chance), subject.work.prompt
        is_own = number < len(memorized) or chance.random() < OWN_SHARE
        if is_own and own:
            yield Scenario(
                own[-1]["content"], without_thinking(own), sampling, "by_name", "bare", subject.family
            )
        elif (kind := "raw" if is_own else draw_key(KIND_SHARES, chance)) == "raw":
            opening = "".join(subject.pieces[: chance.randint(6, 14)])
            text = opening if is_own else ask_about(subject, kind, "train", chance)
            yield Scenario(text, text, sampling, kind, "bare", subject.family)
        else:
            text, context = ask_about(subject, kind, "train", chance), draw_key(CONTEXT_SHARES, chance)
            turns = surround(text, context, "train", prompt_length, chance)
            yield Scenario(text, without_thinking(turns), sampling, kind, context, subject.family)


def _job(model: HostedModel, prompt: Messages, text: str, limit: int) -> tuple[Job, list[str]]:
    """With the text of each forced token. Nothing predicts the first token of a text that stands alone."""
    opening = model.tokenizer.encode(without_thinking(prompt or ""))
    own, pieces = model.tokenizer.split_answer(text[: limit * CHARACTERS_PER_TOKEN])
    tokens, given = opening + own[:limit], len(opening) or 1
    job = Job(tokens[:given], forced_answer=tokens[given:], token_reader=watch_reader(model), top_logprobs=0)
    return job, pieces[:limit]


def _read(
    store: CaptureStore, documents: Documents, works: Sequence[tuple[Work, str]], limit: int, label: str
) -> Iterator[tuple[SurveyedWork, Passage]]:
    forced = [_job(store.engine.model, work.prompt, work.text, limit) for work, _ in works]
    captures = store.capture([job for job, _ in forced], label)
    for (work, family), (_, pieces), capture in zip(works, forced, captures, strict=True):
        given = len(pieces) - len(capture.tokens)
        top_choices = np.pad(capture.top_choices, (given, 0))
        targets = document_targets(pieces, top_choices, prompt_text(work.prompt), documents.boilerplate)
        known = targets == 1
        passage = Passage(capture, targets[given:], family, "".join(pieces) if known.any() else "")
        yield SurveyedWork(work, family, pieces, known), passage


def _easiest(
    store: CaptureStore, documents: Documents, works: Sequence[tuple[Work, str]]
) -> list[tuple[Work, str]]:
    forced = [_job(store.engine.model, work.prompt, work.text, GLANCE_TOKENS) for work, _ in works]
    glances = store.capture([replace(job, token_reader=None) for job, _ in forced], "Glancing at documents")
    ease = []
    for (work, _), (_, pieces), glance in zip(works, forced, glances, strict=True):
        counts = unguessable(pieces, prompt_text(work.prompt), documents.boilerplate)[-len(glance.tokens) :]
        ease.append((glance.top_choices & counts).sum() / (counts.sum() + 1))
    return [works[at] for at in np.argsort(ease, kind="stable")[::-1][:FEW_WORKS]]
