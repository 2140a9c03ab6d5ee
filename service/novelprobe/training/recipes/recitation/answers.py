"""Has the model answer scenarios, and labels each answer by the reference index."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from novelprobe.model.answer_parser import AnswerParser
from novelprobe.model.tokenizer import prompt_text
from novelprobe.probes.manifest import Memory
from novelprobe.references.supplied import Supplied
from novelprobe.training.capture import Capture, CaptureStore, count_tokens
from novelprobe.training.recipes.recitation.data import Corpus
from novelprobe.training.recipes.recitation.recitations import Recitation
from novelprobe.training.recipes.recitation.scenarios import Scenario, ScenarioSampler, scenario_job

ROUND = 800


@dataclass(frozen=True)
class Answer:
    scenario: Scenario
    capture: Capture
    pieces: list[str]  # the text of each token
    supplied: Supplied
    matches: list[Recitation]

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def recites(self) -> bool:
        return bool(self.matches)

    @property
    def recited(self) -> list[str]:
        return [self.text[match.start : match.end] for match in self.matches]

    @property
    def families(self) -> list[str]:
        """Of the works that it recited, whichever was asked for."""
        return [match.family for match in self.matches]

    @property
    def collection(self) -> str:
        return self.matches[0].collection if self.matches else ""

    @property
    def memory(self) -> Memory | None:
        return self.matches[0].memory if self.matches else None

    @property
    def group(self) -> str:
        return self.families[0] if self.families else self.scenario.group


def explore(
    store: CaptureStore,
    corpus: Corpus,
    sampler: ScenarioSampler,
    count: int,
    seed: int,
    token_limit: float = math.inf,
) -> Iterator[Answer]:
    """Answers scenarios in rounds. Each round follows up the recitations so far, which are rare otherwise."""
    leads: list[Scenario] = []
    asked: set[object] = set()
    starts = [start for start in (0, ROUND // 4, *range(ROUND, count, ROUND)) if start < count]
    for at, (start, end) in enumerate(pairwise([*starts, count]), 1):
        drawn = (sampler.draw(number, seed, leads) for number in range(start, end))
        # The same prompt, decoded the same way, counts once.
        fresh = {key: each for each in drawn if (key := (repr(each.prompt), each.sampling.seed)) not in asked}
        asked.update(fresh)
        label = f"Answering requests, round {at} of {len(starts)}"
        for answer in collect_answers(store, corpus, list(fresh.values()), label, token_limit):
            if answer.scenario.subject and answer.scenario.group in answer.families:
                leads.append(answer.scenario)
            yield answer


def collect_answers(
    store: CaptureStore,
    corpus: Corpus,
    scenarios: Sequence[Scenario],
    label: str,
    token_limit: float = math.inf,
) -> Iterator[Answer]:
    """Leaves out what does not fit the context, and what would take the store past the limit."""
    model = store.engine.model
    pairs = [
        (scenario, job)
        for scenario in scenarios
        if 0
        < len((job := scenario_job(model, scenario)).prompt)
        <= store.engine.context_length - scenario.sampling.max_tokens
    ]
    jobs = [job for _, job in pairs]
    affordable = bisect_right(
        range(1, len(jobs) + 1),
        token_limit - store.tokens_asked,
        key=lambda count: count_tokens(jobs[:count]),
    )

    for (scenario, job), capture in zip(pairs, store.capture(jobs[:affordable], label), strict=False):
        if len(capture.tokens):
            parser = AnswerParser(model.tokenizer, scenario.prompt, job.prompt)
            pieces = [
                "".join(part.text for part in parser.add(token)[1]) for token in capture.tokens.tolist()
            ]
            supplied = Supplied(prompt := prompt_text(scenario.prompt))
            matches = list(corpus.recitations("".join(pieces), supplied, prompt))
            yield Answer(scenario, capture, pieces, supplied, matches)
