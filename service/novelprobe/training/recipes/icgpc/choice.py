"""Gives the model a choice, such as to copy or to compose, and labels what it really wrote."""

import random
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from novelprobe.engines.protocol import Job, Sampling
from novelprobe.errors import InputError
from novelprobe.files.text import read_lines
from novelprobe.model.readers import Floats, RawStates
from novelprobe.model.tokenizer import Messages, user_turn
from novelprobe.references.words import word_hashes
from novelprobe.training.capture import CaptureStore
from novelprobe.training.labelled import Labelled
from novelprobe.training.wordings import fill, wording

TRIAL_SENTENCES = 48
WELL_BALANCED = 0.1  # how far from one half the share of copies may lie
BARELY_BALANCED = 0.3
SENTENCE_WORDS = range(6, 61)
OPENING_WORDS = 3
MIN_PER_OPTION = 6
SENTENCE = re.compile(r"[A-Z][^\n]{30,}?[.!?](?=\s)")


@dataclass(frozen=True)
class ChoiceTask:
    """Two things that the model may do with a sentence. With no patterns, the first is to copy it."""

    templates: Sequence[str]
    examples: Sequence[Sequence[str]]
    deciding_tokens: int
    patterns: Sequence[str] = ()


def copy_or_compose() -> ChoiceTask:
    words = wording("choice")
    return ChoiceTask(words["templates"], words["examples"], words["deciding_tokens"])


@dataclass(frozen=True)
class Choice:
    """With `{text}` in it, the template is the whole request. Otherwise it is the system message."""

    task: ChoiceTask
    template: str
    copy_probability: float
    copied: Sequence[bool]

    @property
    def deciding_tokens(self) -> int:
        # A whole request may ask for a wrapper first.
        return 24 if "{text}" in self.template else self.task.deciding_tokens

    def messages(self, sentence: str) -> Messages:
        values = {
            "copy_probability": f"{self.copy_probability:.1f}",
            "compose_probability": f"{1 - self.copy_probability:.1f}",
            "text": sentence,
        }
        if "{text}" in self.template:
            return user_turn(fill(self.template, values))
        turns: list[Mapping[str, str]] = [{"role": "system", "content": fill(self.template, values)}]
        for (original, first, second), copied in zip(self.task.examples, self.copied, strict=True):
            turns += [*user_turn(original), {"role": "assistant", "content": first if copied else second}]
        return [*turns, *user_turn(sentence)]

    def label(self, sentence: str, answer: str) -> bool | None:
        """Whether the model took the first option, or None if its answer does not tell."""
        if self.task.patterns:
            first, second = (bool(re.search(pattern, answer)) for pattern in self.task.patterns)
            return None if first == second else first
        # The last word may have been cut short.
        written, words = word_hashes(answer).tolist()[:-1], word_hashes(sentence).tolist()
        if len(written) < OPENING_WORDS:
            return None
        starts = range(len(written) - OPENING_WORDS + 1 if "{text}" in self.template else 1)
        return any(written[start : start + len(words)] == words[: len(written) - start] for start in starts)


class UnbalancedError(InputError):
    """The model takes one option nearly always."""


def read_template(path: Path) -> str:
    if not (template := "".join(read_lines(path)).strip().replace("[TEXT]", "{text}")):
        raise InputError(f"The template {path} is empty.")
    return template


def _offer(
    store: CaptureStore, choice: Choice, sentences: Sequence[str], description: str
) -> Iterator[tuple[Floats, bool]]:
    model = store.engine.model
    readers, sampling = (RawStates(model.all_layers),), Sampling(choice.deciding_tokens)
    jobs = [
        Job(model.tokenizer.encode(choice.messages(each)), sampling, prompt_readers=readers)
        for each in sentences
    ]
    for sentence, capture in zip(sentences, store.capture(jobs, description), strict=True):
        if (label := choice.label(sentence, model.tokenizer.decode(capture.tokens.tolist()))) is not None:
            yield capture.prompt_states, label


def capture_choices(store: CaptureStore, choice: Choice, sentences: Sequence[str]) -> Labelled:
    """The pre-decode states, and what the model went on to do."""
    offered = list(_offer(store, choice, sentences, "Capturing choices"))
    labels = np.array([label for _, label in offered], bool)
    if min(labels.sum(), (~labels).sum()) < MIN_PER_OPTION:
        raise UnbalancedError(
            f"{len(sentences)} sentences gave too few examples of one choice. Raise --samples."
        )
    return Labelled(torch.from_numpy(np.stack([states for states, _ in offered])), labels)


def pick_balanced(
    store: CaptureStore, sentences: Sequence[str], template: str | None, task: ChoiceTask | None = None
) -> Choice:
    task, trial = task or copy_or_compose(), sentences[:TRIAL_SENTENCES]
    tried: list[tuple[float, Choice]] = []
    for setting in wording("choice")["settings"]:
        for each in [template] if template else task.templates:
            choice = Choice(task, each, **setting)
            labels = [label for _, label in _offer(store, choice, trial, "Trying a template")]
            tried.append((float(np.mean(labels)) if labels else 0.0, choice))
            if abs(tried[-1][0] - 0.5) <= WELL_BALANCED:
                return choice
    share, choice = min(tried, key=lambda trial: abs(trial[0] - 0.5))
    if abs(share - 0.5) > BARELY_BALANCED:
        did = "took the first option for" if task.patterns else "copied"
        raise UnbalancedError(
            f"No template gives {store.engine.model.id} a balanced choice: at best it {did} {share:.0%} "
            f"of the sentences, and {0.5 - BARELY_BALANCED:.0%} to {0.5 + BARELY_BALANCED:.0%} is needed. "
            "Try another wording with --template, or an instruction-tuned model."
        )
    return choice


def usable(texts: Sequence[str]) -> list[str]:
    return [text for text in dict.fromkeys(map(str.strip, texts)) if len(word_hashes(text)) in SENTENCE_WORDS]


def write_sentences(store: CaptureStore, count: int, seed: int) -> list[str]:
    """Has the model write its own sentences, in rounds, since not every sample holds one."""
    tokenizer, chance = store.engine.model.tokenizer, random.Random(seed)
    leads, topics = wording("choice")["sentence_leads"], wording("drills")["slots"]["topic"]
    sentences: list[str] = []
    for _ in range(8):
        jobs = [
            Job(
                tokenizer.encode(fill(chance.choice(leads), {"topic": chance.choice(topics)})),
                Sampling(64, temperature=0.9, top_p=0.95, seed=chance.getrandbits(31)),
            )
            for _ in range((count - len(sentences)) * 2 // 3 + 4)
        ]
        texts = (
            tokenizer.decode(capture.tokens.tolist()) for capture in store.capture(jobs, "Writing sentences")
        )
        sentences = usable(sentences + [found for text in texts for found in SENTENCE.findall(text)])
        if len(sentences) >= count:
            break
    return sentences[:count]
