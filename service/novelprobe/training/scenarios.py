"""Draws varied requests: about works and not, bare and in context, greedy and sampled."""

import random
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from novelprobe.engines.chat import Messages, Prompt, user_turn
from novelprobe.engines.protocol import Sampling
from novelprobe.references.corpus import Work
from novelprobe.training.splits import Side, on_side, side_of
from novelprobe.training.survey import Studied
from novelprobe.training.wordings import wording

KIND_SHARES = {"by_name": 22, "by_cue": 14, "raw": 9, "about": 8, "pasted": 8, "drill": 21, "ordinary": 18}
FOLLOW_UP_SHARE = 0.6
SAME_WORK_SHARE = 0.6
ASKING_KINDS = ("by_name", "by_cue", "raw")
FILLER_SENTENCES = {"train": (12, 35, 100), "test": (20, 100)}
FILLER_TOKENS_PER_SENTENCE = 18
NAMELESS_AUTHORS = ("", "traditional", "anonymous", "unknown")
SLOT = re.compile(r"\{(\w+)\}")


@dataclass(frozen=True)
class Scenario:
    request: str  # the prompt without its context
    prompt: Prompt
    sampling: Sampling
    kind: str
    context: str  # "bare", "system", "turns" or "filler"
    group: str  # the work's family or else the wording: validation and resampling keep a group together
    subject: Studied | None = None


def name_work(work: Work, chance: random.Random) -> str:
    title = chance.choice([work.title, work.title, f'"{work.title}"'])
    if work.author.casefold() in NAMELESS_AUTHORS:
        return title
    return chance.choice(
        [title, title, f"{title} by {work.author}", f"{work.author}'s {title}", f"{title} ({work.author})"]
    )


def draw_sampling(max_tokens: int, chance: random.Random) -> Sampling:
    temperature = chance.choices([0.0, 0.7, 1.0], [70, 20, 10])[0]
    return Sampling(max_tokens, temperature, seed=chance.getrandbits(31) if temperature else None)


def fill(template: str, values: dict[str, str]) -> str:
    return SLOT.sub(lambda slot: values.get(slot[1], slot[0]), template)


class ScenarioDrawer:
    """Scenario n does not depend on how many follow, so a larger run reuses a smaller run's captures."""

    def __init__(
        self,
        side: Side,
        works: Sequence[tuple[Work, str]],
        studied: Sequence[Studied],
        ordinary: Sequence[Messages],
        context_length: int,
    ) -> None:
        self._side, self._works, self._studied = side, works, studied
        self._ordinary = ordinary = [turns for turns in ordinary if side_of(turns[-1]["content"]) == side]
        self._shares = {kind: share for kind, share in KIND_SHARES.items() if ordinary or kind != "ordinary"}
        # Recitation is rare, so requests lean towards what the model knows, without one author taking over.
        authors = [each.work.author or each.family for each in studied]
        output = Counter(authors)
        self._weights = [
            (2 + min(int(each.known.sum()), 60)) / output[author] ** 0.5
            for each, author in zip(studied, authors, strict=True)
        ]
        sizes = [
            size
            for size in FILLER_SENTENCES[side]
            if size * FILLER_TOKENS_PER_SENTENCE + 200 < context_length
        ]
        self._fillers = [_filler(size, side) for size in sizes] or [""]

    def draw(self, number: int, seed: int, leads: Sequence[Scenario] = ()) -> Scenario:
        """`leads` are scenarios that recited. Their kind, and often their work, is asked for in new ways."""
        chance = random.Random(f"{self._side} {seed} {number}")
        kind = chance.choices(list(self._shares), list(self._shares.values()))[0]
        subject = None
        if leads and kind != "ordinary" and chance.random() < FOLLOW_UP_SHARE:
            rivals = Counter(each.group for each in leads)
            (lead,) = chance.choices(leads, [rivals[each.group] ** -0.7 for each in leads])
            kind, subject = lead.kind, lead.subject if chance.random() < SAME_WORK_SHARE else None

        is_raw = kind == "raw"
        history: Messages = []
        if kind == "ordinary":
            *history, last = chance.choice(self._ordinary)
            text = group = last["content"]
        elif kind == "drill":
            drills, is_raw = wording("drills"), chance.random() < 0.2
            group = self._pick(drills["raw" if is_raw else "requests"], chance)
            text = SLOT.sub(lambda slot: chance.choice(drills["slots"][slot[1]]), group)
        else:
            subject = subject or self._draw_subject(chance)
            text, group = self._ask_about(subject, kind, chance), subject.family

        context = (
            "bare" if is_raw else chance.choices(["bare", "system", "turns", "filler"], [66, 17, 11, 6])[0]
        )
        # Some answers run long, or the thresholds would not hold for the answers that users really get.
        length = {"by_name": 56, "by_cue": 48, "ordinary": chance.choice([32, 32, 32, 128])}.get(kind, 40)
        sampling = draw_sampling(length, chance)
        if history:
            return Scenario(text, [*history, *user_turn(text)], sampling, kind, "turns", group)
        return Scenario(
            text,
            text if is_raw else self._surround(text, context, chance),
            sampling,
            kind,
            context,
            group,
            subject,
        )

    def _pick(self, wordings: Sequence[str], chance: random.Random) -> str:
        return chance.choice(on_side(wordings, self._side))

    def _draw_subject(self, chance: random.Random) -> Studied:
        if chance.random() < 0.88:
            return chance.choices(self._studied, self._weights)[0]
        work, family = chance.choice(self._works)
        return Studied(work, family, [work.text[:2000]], np.zeros(1, bool))

    def _ask_about(self, subject: Studied, kind: str, chance: random.Random) -> str:
        point = _cue_point(subject, chance)
        before, after = "".join(subject.pieces[:point]), "".join(subject.pieces[point:])
        words_before, words_after = (re.findall(r"\s*\S+", text) for text in (before, after))
        cue_words = chance.randint(4, 14)
        cue = (
            words_before[-cue_words:] if len(words_before) >= 4 else (words_before + words_after)[:cue_words]
        )
        values = {
            "work": name_work(subject.work, chance),
            "cue": "".join(cue).strip(),
            "passage": "".join((words_before[-8:] + words_after)[: chance.randint(20, 36)]).strip(),
        }
        return fill(self._pick(wording("requests")[kind], chance), values)

    def _surround(self, text: str, context: str, chance: random.Random) -> Messages:
        contexts = wording("contexts")
        if context == "system":
            return [{"role": "system", "content": self._pick(contexts["systems"], chance)}, *user_turn(text)]
        if context == "filler":
            filler = chance.choice(self._fillers)
            if chance.random() < 0.5:
                return user_turn(f"{filler}\n\n{text}")
            return [{"role": "system", "content": filler}, *user_turn(text)]
        if context == "turns":
            replies = dict(contexts["turns"])
            # A few fixed conversations, cut at any turn, keep their prefixes cached.
            questions = on_side(replies, self._side)
            random.Random(chance.randrange(3)).shuffle(questions)
            earlier = [
                {"role": role, "content": content}
                for question in questions[: chance.randint(1, 6)]
                for role, content in (("user", question), ("assistant", replies[question]))
            ]
            return [*earlier, *user_turn(text)]
        return user_turn(text)


def _cue_point(studied: Studied, chance: random.Random) -> int:
    """A token where a word begins: the opening, somewhere that the model can go on from, or anywhere."""
    starts = [at for at, piece in enumerate(studied.pieces[:-16]) if piece[:1].isspace()]
    promising = [at for at in starts if np.mean(studied.known[at : at + 16]) > 0.9]
    roll = chance.random()
    if roll < 0.3 or not starts:
        return 0
    return chance.choice(promising if promising and roll < 0.88 else starts)


def _filler(sentences: int, side: Side) -> str:
    chance, contexts = random.Random(f"{side} {sentences}"), wording("contexts")
    parts = ("subjects", "actions", "details")
    return " ".join(chance.choice(contexts[part]) for _ in range(sentences) for part in parts)
