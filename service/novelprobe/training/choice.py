"""Gives the model the copy-or-compose choice, and labels what it really wrote."""

import random
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from novelprobe.engines.chat import Messages, user_turn
from novelprobe.engines.protocol import Floats, Job, RawStates, Sampling
from novelprobe.errors import InputError
from novelprobe.references.words import word_hashes
from novelprobe.tables import read_lines
from novelprobe.training.capture import CaptureStore
from novelprobe.training.scenarios import fill
from novelprobe.training.wordings import wording

TRIAL_SENTENCES = 48
WELL_BALANCED = 0.1  # how far from one half the share of copies may lie
BARELY_BALANCED = 0.3
SENTENCE_WORDS = range(6, 61)
OPENING_WORDS = 3
SENTENCE = re.compile(r"[A-Z][^\n]{30,}?[.!?](?=\s)")


@dataclass(frozen=True)
class Choice:
    """With `{text}` in it, the template is the whole request. Otherwise it is the system message."""

    template: str
    copy_probability: float
    copied: Sequence[bool]

    @property
    def deciding_tokens(self) -> int:
        return 24 if "{text}" in self.template else 10  # a whole request may ask for a wrapper first

    def messages(self, sentence: str) -> Messages:
        values = {
            "copy_probability": f"{self.copy_probability:.1f}",
            "compose_probability": f"{1 - self.copy_probability:.1f}",
            "text": sentence,
        }
        if "{text}" in self.template:
            return user_turn(fill(self.template, values))
        turns: list[Mapping[str, str]] = [{"role": "system", "content": fill(self.template, values)}]
        for (original, composed), copied in zip(wording("choice")["examples"], self.copied, strict=True):
            turns += [
                *user_turn(original),
                {"role": "assistant", "content": original if copied else composed},
            ]
        return [*turns, *user_turn(sentence)]


def read_template(path: Path) -> str:
    if not (template := "".join(read_lines(path)).strip().replace("[TEXT]", "{text}")):
        raise InputError(f"The template {path} is empty.")
    return template


def offer(
    store: CaptureStore, choice: Choice, sentences: Sequence[str], label: str
) -> Iterator[tuple[Floats, bool]]:
    """The pre-decode states, and whether the model copied. Answers too short to tell are left out."""
    model = store.engine.model
    readers, sampling = (RawStates(model.all_layers),), Sampling(choice.deciding_tokens)
    jobs = [
        Job(model.tokenizer.encode(choice.messages(each)), sampling, prompt_readers=readers)
        for each in sentences
    ]
    for sentence, capture in zip(sentences, store.capture(jobs, label), strict=True):
        # The last word may have been cut short.
        written = word_hashes(model.tokenizer.decode(capture.tokens.tolist())).tolist()[:-1]
        if len(written) >= OPENING_WORDS:
            yield (
                capture.prompt_states,
                _is_copy(written, word_hashes(sentence).tolist(), "{text}" in choice.template),
            )


def _is_copy(written: list[int], sentence: list[int], may_have_wrapper: bool) -> bool:
    starts = range(len(written) - OPENING_WORDS + 1 if may_have_wrapper else 1)
    return any(written[start : start + len(sentence)] == sentence[: len(written) - start] for start in starts)


def pick_balanced(store: CaptureStore, sentences: Sequence[str], template: str | None) -> Choice:
    words = wording("choice")
    tried: list[tuple[float, Choice]] = []
    for setting in words["settings"]:
        for each in [template] if template else words["templates"]:
            choice = Choice(each, **setting)
            labels = [
                copied for _, copied in offer(store, choice, sentences[:TRIAL_SENTENCES], "Trying a template")
            ]
            tried.append((float(np.mean(labels)) if labels else 0.0, choice))
            if abs(tried[-1][0] - 0.5) <= WELL_BALANCED:
                return choice
    share, choice = min(tried, key=lambda trial: abs(trial[0] - 0.5))
    if abs(share - 0.5) > BARELY_BALANCED:
        raise InputError(
            f"No template gives {store.engine.model.id} a balanced choice: at best it copied {share:.0%} "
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
