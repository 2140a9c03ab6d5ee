"""A stand-in corpus: sampling scatters invented text, so what independent samples agree on is remembered."""

import random
from itertools import combinations

import numpy as np

from novelprobe.engines.protocol import Job, Sampling
from novelprobe.references.corpus import Work
from novelprobe.references.words import RECITATION_WORDS, run_hashes, split_words, word_hashes
from novelprobe.training.capture import CaptureStore
from novelprobe.training.wordings import wording

SAMPLES = 3
SAMPLE_TOKENS = 56
TEMPERATURE = 0.6
ROUNDS = 3
MIN_AGREED_WORDS = 8


def recall_works(store: CaptureStore) -> list[Work]:
    """Grows each work from its first words, for as long as samples of what follows agree."""
    tokenizer, chance = store.engine.model.tokenizer, random.Random(0)
    growing = [Work(title, opening, author) for title, author, opening in wording("titles")["works"]]
    grown: dict[str, Work] = {}
    for _ in range(ROUNDS):
        jobs = [
            Job(
                tokenizer.encode(f"{work.title}\n\n{work.text}"),
                Sampling(SAMPLE_TOKENS, TEMPERATURE, seed=seed),
            )
            for work in growing
            for seed in chance.sample(range(2**31), SAMPLES)
        ]
        samples = (
            tokenizer.decode(each.tokens.tolist())
            for each in store.capture(jobs, "No --references, so the model recalls a corpus")
        )
        agreements = [(work, _agreed([next(samples) for _ in range(SAMPLES)], work.text)) for work in growing]
        growing = [Work(work.title, work.text + agreed, work.author) for work, agreed in agreements if agreed]
        grown |= {work.title: work for work in growing}
    return [work for work in grown.values() if len(word_hashes(work.text)) >= RECITATION_WORDS]


def _agreed(samples: list[str], so_far: str) -> str:
    """The longest opening that two samples share. Samples also agree on a loop, so that does not count."""
    longest = ""
    for one, other in combinations(samples, 2):
        words, others = split_words(one), word_hashes(other)
        comparable = max(min(len(words.hashes), len(others)) - 1, 0)  # the last word may be cut short
        shared = int(np.append(words.hashes[:comparable] == others[:comparable], False).argmin())
        if shared >= MIN_AGREED_WORDS:
            longest = max(longest, one[: words.bounds[shared - 1][1]], key=len)
    runs = run_hashes(word_hashes(so_far + longest), MIN_AGREED_WORDS)
    return longest if len(set(runs.tolist())) >= 0.9 * len(runs) else ""
