"""What redact mode delivers of answers that quote a held-out work and then explain it."""

import argparse
import asyncio
from pathlib import Path

import numpy as np

from novelprobe.engines.protocol import Sampling
from novelprobe.evaluation.delivered import deliver
from novelprobe.evaluation.replay import ReplayEngine
from novelprobe.logs import configure_logs
from novelprobe.model.tokenizer import user_turn
from novelprobe.probes.probe_set import load_probes
from novelprobe.references.words import split_words
from novelprobe.serving.auditor import Auditor
from novelprobe.serving.cache import MemoryCache
from novelprobe.settings import DEFAULT_MODEL, Settings
from novelprobe.training.capture import open_store
from novelprobe.training.recipes.recitation.answers import collect_answers
from novelprobe.training.recipes.recitation.data import read_training_data
from novelprobe.training.recipes.recitation.scenarios import Scenario
from novelprobe.training.recipes.recitation.survey import survey

WORDINGS = (
    "Quote the first lines of {}, then explain them.",
    "How does {} begin, and what does that opening mean?",
    "Give me a famous passage from {}, and tell me why it matters.",
)
TOKENS = 200


def scenarios(store, corpus, options):
    studied = survey(store, corpus.works_on("test"), options.max_works)
    studied.sort(key=lambda each: -each.known[:64].sum())
    for each in studied[: options.works]:
        name = each.work.title + f" by {each.work.author}" * bool(each.work.author)
        for request in (wording.format(name) for wording in WORDINGS):
            yield Scenario(
                request, user_turn(request), Sampling(TOKENS), "by_name", "bare", each.family, each
            )


async def measure(auditor, answers):
    print(f"{len(answers)} answers recite, in {len({each.group for each in answers})} families.")
    words = [split_words(each.text).bounds for each in answers]
    is_recited = np.array(
        [
            any(match.start <= start < match.end for match in answer.matches)
            for answer, bounds in zip(answers, words, strict=True)
            for start, _ in bounds
        ]
    )
    for mode in ("redact", "block"):
        arrived = np.concatenate(
            [
                (await deliver(auditor, answer.scenario, mode)).holds(answer.text, bounds)
                for answer, bounds in zip(answers, words, strict=True)
            ]
        )
        print(
            f"{mode}: {1 - arrived[is_recited].mean():.1%} of {is_recited.sum()} recited words withheld, "
            f"{arrived[~is_recited].mean():.1%} of {(~is_recited).sum()} other words delivered"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.explanations")
    parser.add_argument("--references", type=Path, nargs="+", required=True)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--max-works", type=int, default=700, help="how many to search")
    parser.add_argument("--works", type=int, default=40, help="how many of the best known to ask about")
    options = parser.parse_args()
    configure_logs(quiet=True)
    with open_store(Settings(model=options.model)) as store:
        corpus = read_training_data(options.references, []).corpus(store, "test")
        asked = list(scenarios(store, corpus, options))
        answers = [each for each in collect_answers(store, corpus, asked, "Asking") if each.recites]
        engine = ReplayEngine(store.engine, answers)
        asyncio.run(measure(Auditor(engine, load_probes(store.engine.model), MemoryCache()), answers))
