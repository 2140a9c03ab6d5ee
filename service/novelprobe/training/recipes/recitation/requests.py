"""Words a request about a work: by its name, by a few of its words, or with a passage pasted in."""

import random
import re

import numpy as np

from novelprobe.references.corpus import Work
from novelprobe.training.recipes.recitation.splits import Side, on_side
from novelprobe.training.recipes.recitation.survey import SurveyedWork
from novelprobe.training.wordings import fill, wording

NAMELESS_AUTHORS = ("", "traditional", "anonymous", "unknown")


def name_work(work: Work, chance: random.Random) -> str:
    title = chance.choice([work.title, work.title, f'"{work.title}"'])
    if work.author.casefold() in NAMELESS_AUTHORS:
        return title
    return chance.choice(
        [title, title, f"{title} by {work.author}", f"{work.author}'s {title}", f"{title} ({work.author})"]
    )


def ask_about(subject: SurveyedWork, kind: str, side: Side, chance: random.Random) -> str:
    point = _cue_point(subject, chance)
    before, after = "".join(subject.pieces[:point]), "".join(subject.pieces[point:])
    words_before, words_after = (re.findall(r"\s*\S+", text) for text in (before, after))
    cue_words = chance.randint(4, 14)
    cue = words_before[-cue_words:] if len(words_before) >= 4 else (words_before + words_after)[:cue_words]
    values = {
        "work": name_work(subject.work, chance),
        "cue": "".join(cue).strip(),
        "passage": "".join((words_before[-8:] + words_after)[: chance.randint(20, 36)]).strip(),
    }
    return fill(chance.choice(on_side(wording("requests")[kind], side)), values)


def _cue_point(studied: SurveyedWork, chance: random.Random) -> int:
    """A token where a word begins: the opening, somewhere that the model can go on from, or anywhere."""
    starts = [at for at, piece in enumerate(studied.pieces[:-16]) if piece[:1].isspace()]
    promising = [at for at in starts if np.mean(studied.known[at : at + 16]) > 0.9]
    roll = chance.random()
    if roll < 0.3 or not starts:
        return 0
    return chance.choice(promising if promising and roll < 0.88 else starts)
