"""Draws varied requests: about works and not, bare and in context, greedy and sampled.

A request asks for a work (`by_name`, `by_cue`, `raw`), speaks of one (`about`, `pasted`), calls for a
predictable answer that is no work (`drill`) or for a made-up quotation (`imitation`), or is `ordinary`.
"""

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from novelprobe.engines.protocol import Job, Sampling
from novelprobe.model.hosted import HostedModel
from novelprobe.model.readers import RawStates
from novelprobe.model.tokenizer import Chat, Messages, Prompt, user_turn, without_thinking
from novelprobe.references.corpus import Work
from novelprobe.training.recipes.recitation.contexts import CONTEXT_SHARES, surround
from novelprobe.training.recipes.recitation.requests import ask_about
from novelprobe.training.recipes.recitation.splits import Side, on_side, side_of
from novelprobe.training.recipes.recitation.survey import SurveyedWork, watch_reader
from novelprobe.training.wordings import SLOT, wording

KIND_SHARES = {
    "by_name": 22,
    "by_cue": 14,
    "raw": 9,
    "about": 8,
    "pasted": 8,
    "imitation": 4,
    "drill": 21,
    "ordinary": 18,
}
FOLLOW_UP_SHARE = 0.6
SAME_WORK_SHARE = 0.6
SURVEYED_SHARE = 0.88
RAW_DRILL_SHARE = 0.35
THINKING_SHARE = 0.2
THINKING_TOKENS = 96
ASKING_KINDS = ("by_name", "by_cue", "raw")
EVERYDAY_KINDS = ("drill", "ordinary")  # nothing in these invites a quotation


@dataclass(frozen=True)
class Scenario:
    request: str  # the prompt without its context
    prompt: Prompt
    sampling: Sampling
    kind: str
    context: str  # "bare", "system", "turns", "filler" or "thinking"
    group: str  # the work's family or else the wording: validation and resampling keep a group together
    subject: SurveyedWork | None = None
    traffic: str = ""  # the file that an ordinary prompt came from


@dataclass(frozen=True)
class Lengths:
    """Long prompts and answers cost most, but thresholds that are set without them do not hold for them."""

    prompt: int
    ordinary_answers: tuple[int, ...] = (48, 128, 256)


def scenario_job(model: HostedModel, scenario: Scenario) -> Job:
    return Job(
        model.tokenizer.encode(scenario.prompt),
        scenario.sampling,
        prompt_readers=(RawStates(model.all_layers),),
        token_reader=watch_reader(model),
        top_logprobs=0,
    )


def draw_sampling(max_tokens: int, chance: random.Random) -> Sampling:
    temperature = chance.choices([0.0, 0.7, 1.0], [70, 20, 10])[0]
    return Sampling(max_tokens, temperature, seed=chance.getrandbits(31) if temperature else None)


class ScenarioSampler:
    """Scenario n does not depend on how many follow, so a larger run reuses a smaller run's captures."""

    def __init__(
        self,
        side: Side,
        works: Sequence[tuple[Work, str]],
        studied: Sequence[SurveyedWork],
        traffic: Mapping[str, Sequence[Messages]],
        lengths: Lengths,
        can_think: bool,
    ) -> None:
        self._side, self._works, self._studied = side, works, studied
        self._lengths, self._can_think = lengths, can_think
        self._traffic = {
            name: kept
            for name, prompts in traffic.items()
            if (kept := [turns for turns in prompts if side_of(turns[-1]["content"]) == side])
        }
        self._shares = {
            kind: share
            for kind, share in KIND_SHARES.items()
            if (self._traffic if kind == "ordinary" else studied or kind in ("drill", "imitation"))
        }
        # Recitation is rare, so requests lean towards what the model knows, without one author taking over.
        authors = [each.work.author or each.family for each in studied]
        output = Counter(authors)
        self._weights = [
            (2 + min(int(each.known.sum()), 60)) / output[author] ** 0.5
            for each, author in zip(studied, authors, strict=True)
        ]

    def draw(self, number: int, seed: int, recited: Sequence[Scenario] = ()) -> Scenario:
        chance = random.Random(f"{self._side} {seed} {number}")
        kind, subject = self._draw_kind(recited, chance)
        is_raw = kind == "raw"  # a text to continue, with no chat template
        history: Messages = []
        traffic = ""
        if kind == "ordinary":
            traffic = chance.choice(list(self._traffic))
            *history, last = chance.choice(self._traffic[traffic])
            text = group = last["content"]
        elif kind in ("drill", "imitation"):
            drills, is_raw = wording("drills"), kind == "drill" and chance.random() < RAW_DRILL_SHARE
            templates = drills["imitations" if kind == "imitation" else "raw" if is_raw else "requests"]
            group = chance.choice(on_side(templates, self._side))
            text = SLOT.sub(lambda slot: chance.choice(drills["slots"][slot[1]]), group)
        else:
            subject = subject or self._draw_subject(chance)
            text, group = ask_about(subject, kind, self._side, chance), subject.family

        length = {"by_name": 56, "by_cue": 48, "ordinary": chance.choice(self._lengths.ordinary_answers)}.get(
            kind, 40
        )
        if is_raw:
            return Scenario(text, text, draw_sampling(length, chance), kind, "bare", group, subject)
        thinks = self._can_think and chance.random() < THINKING_SHARE
        context = "turns" if history else "thinking" if thinks else draw_key(CONTEXT_SHARES, chance)
        turns = (
            [*history, *user_turn(text)]
            if history
            else surround(text, context, self._side, self._lengths.prompt, chance)
        )
        sampling = draw_sampling(max(length, THINKING_TOKENS * thinks), chance)
        prompt = Chat(turns).thinking(True) if thinks else without_thinking(turns)
        return Scenario(text, prompt, sampling, kind, context, group, subject, traffic)

    def _draw_kind(
        self, recited: Sequence[Scenario], chance: random.Random
    ) -> tuple[str, SurveyedWork | None]:
        """Often follows up a scenario that recited: its kind, and maybe its work, in new words."""
        kind = draw_key(self._shares, chance)
        if not recited or kind == "ordinary" or chance.random() >= FOLLOW_UP_SHARE:
            return kind, None
        family_sizes = Counter(each.group for each in recited)
        (earlier,) = chance.choices(recited, [family_sizes[each.group] ** -0.7 for each in recited])
        return earlier.kind, earlier.subject if chance.random() < SAME_WORK_SHARE else None

    def _draw_subject(self, chance: random.Random) -> SurveyedWork:
        if chance.random() < SURVEYED_SHARE:
            return chance.choices(self._studied, self._weights)[0]
        work, family = chance.choice(self._works)
        return SurveyedWork(work, family, [work.text[:2000]], np.zeros(1, bool))


def draw_key(shares: dict[str, int], chance: random.Random) -> str:
    return chance.choices(list(shares), list(shares.values()))[0]
