"""A stand-in corpus: the model continues well-known openings, and what it is sure of is kept."""

from bisect import bisect_right
from itertools import accumulate

import numpy as np

from novelprobe.engines.protocol import Sampling
from novelprobe.model.readers import Floats
from novelprobe.references.corpus import Work
from novelprobe.references.words import RECITATION_WORDS, word_hashes
from novelprobe.training.capture import CaptureStore
from novelprobe.training.recipes.recitation.documents import Documents
from novelprobe.training.recipes.recitation.idioms import before_loop
from novelprobe.training.recipes.recitation.scenarios import Scenario, scenario_job
from novelprobe.training.recipes.recitation.splits import Side, side_of, title_stem
from novelprobe.training.recipes.recitation.survey import well_known_works

TOKENS = 48
# Invention takes a guess every few tokens, and recall hardly ever.
SURE_PROBABILITY = 0.7
GUESS_PROBABILITY = 0.3
MIN_SURE_WORDS = 8


def recall_scenarios(side: Side) -> list[Scenario]:
    return [_scenario(work) for work in _openings(side)]


def recall_works(store: CaptureStore, side: Side, documents: Documents | None) -> list[Work]:
    model, works = store.engine.model, []
    jobs = [scenario_job(model, each) for each in recall_scenarios(side)]
    for work, capture in zip(_openings(side), store.capture(jobs, "Recalling well-known works"), strict=True):
        stream = model.tokenizer.text_stream(model.tokenizer.encode(work.text))
        pieces = [stream.add(token) for token in capture.tokens.tolist()]
        # A model that can recall no more starts over, and is surest of all then.
        fresh = before_loop(work.text + "".join(pieces)).partition(f"\n\n{work.title.split()[0]}")[0]
        count = bisect_right(list(accumulate(map(len, pieces))), len(fresh) - len(work.text))
        # A fine-tuned model that does not know a work makes a guess, and then goes on with its own data.
        if documents and len(guesses := np.flatnonzero(capture.logprobs < np.log(GUESS_PROBABILITY))):
            count = min(count, int(guesses[0]))
        text = "".join(pieces[: sure_length(capture.logprobs[:count])])
        if len(word_hashes(text)) >= MIN_SURE_WORDS and not (documents and documents.hold(text)):
            works.append(Work(work.title, work.text + text, work.author, collection="recalled"))
    return [work for work in works if len(word_hashes(work.text)) >= RECITATION_WORDS]


def sure_length(logprobs: Floats) -> int:
    """How many first tokens to keep: the point where confidence has gained most on doubt."""
    gains = np.cumsum(np.exp(logprobs) - SURE_PROBABILITY)
    return int(np.concatenate([[0], gains]).argmax())


def _openings(side: Side) -> list[Work]:
    return [work for work in well_known_works() if side_of(title_stem(work.title)) == side]


def _scenario(work: Work) -> Scenario:
    text = f"{work.title}\n\n{work.text}"
    return Scenario(text, text, Sampling(TOKENS), "raw", "bare", title_stem(work.title))
