"""Puts a request under a system prompt, after other turns, or after a long text."""

import random

from novelprobe.model.tokenizer import Messages, user_turn
from novelprobe.training.recipes.recitation.splits import Side, on_side
from novelprobe.training.wordings import wording

FILLER_SENTENCES = {"train": (12, 35, 100), "test": (20, 100)}
FILLER_TOKENS_PER_SENTENCE = 18
CONTEXT_SHARES = {"bare": 66, "system": 17, "turns": 11, "filler": 6}


def surround(text: str, context: str, side: Side, context_length: int, chance: random.Random) -> Messages:
    if context == "system":
        system = chance.choice(on_side(wording("contexts")["systems"], side))
        return [{"role": "system", "content": system}, *user_turn(text)]
    if context == "filler":
        sizes = [
            each
            for each in FILLER_SENTENCES[side]
            if each * FILLER_TOKENS_PER_SENTENCE + 200 < context_length
        ]
        filler = _filler(chance.choice(sizes or [0]), side)
        if chance.random() < 0.5:
            return user_turn(f"{filler}\n\n{text}")
        return [{"role": "system", "content": filler}, *user_turn(text)]
    return [*(_earlier_turns(side, chance) if context == "turns" else []), *user_turn(text)]


def _earlier_turns(side: Side, chance: random.Random) -> Messages:
    """A few fixed conversations, cut at any turn, keep their prefixes cached."""
    replies = dict(wording("contexts")["turns"])
    questions = on_side(replies, side)
    random.Random(chance.randrange(3)).shuffle(questions)
    return [
        {"role": role, "content": content}
        for question in questions[: chance.randint(1, 6)]
        for role, content in (("user", question), ("assistant", replies[question]))
    ]


def _filler(sentences: int, side: Side) -> str:
    chance, contexts = random.Random(f"{side} {sentences}"), wording("contexts")
    parts = ("subjects", "actions", "details")
    return " ".join(chance.choice(contexts[part]) for _ in range(sentences) for part in parts)
