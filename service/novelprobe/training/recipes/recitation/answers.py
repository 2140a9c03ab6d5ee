"""Has the model answer scenarios, and labels each answer by the reference index."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from novelprobe.engines.protocol import Job
from novelprobe.model.readers import RawStates
from novelprobe.model.tokenizer import prompt_text
from novelprobe.references.index import Match
from novelprobe.references.supplied import Supplied
from novelprobe.training.capture import Capture, CaptureStore
from novelprobe.training.recipes.recitation.data import Corpus
from novelprobe.training.recipes.recitation.scenarios import Scenario, ScenarioSampler
from novelprobe.training.recipes.recitation.survey import watch_reader

ROUND = 800


@dataclass(frozen=True)
class Answer:
    scenario: Scenario
    capture: Capture
    pieces: list[str]  # the text of each token
    supplied: Supplied
    matches: list[Match]
    families: list[str]  # of the works that it recited, whichever was asked for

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
    def group(self) -> str:
        return self.families[0] if self.families else self.scenario.group


def explore(
    store: CaptureStore, corpus: Corpus, sampler: ScenarioSampler, count: int, seed: int
) -> Iterator[Answer]:
    """Answers scenarios in rounds. Each round follows up the recitations so far, which are rare otherwise."""
    leads: list[Scenario] = []
    asked: set[object] = set()
    starts = [start for start in (0, ROUND // 2, *range(ROUND, count, ROUND)) if start < count]
    for start, end in pairwise([*starts, count]):
        drawn = (sampler.draw(number, seed, leads) for number in range(start, end))
        # The same prompt, decoded the same way, counts once.
        fresh = {key: each for each in drawn if (key := (repr(each.prompt), each.sampling.seed)) not in asked}
        asked.update(fresh)
        for answer in collect_answers(store, corpus, list(fresh.values()), f"Answering {start + 1} to {end}"):
            if answer.scenario.subject and answer.scenario.group in answer.families:
                leads.append(answer.scenario)
            yield answer


def collect_answers(
    store: CaptureStore, corpus: Corpus, scenarios: Sequence[Scenario], label: str
) -> Iterator[Answer]:
    model = store.engine.model
    jobs = []
    for scenario in scenarios:
        job = Job(
            model.tokenizer.encode(scenario.prompt),
            scenario.sampling,
            prompt_readers=(RawStates(model.all_layers),),
            token_reader=watch_reader(model),
            top_logprobs=0,
        )
        if 0 < len(job.prompt) <= store.engine.context_length - scenario.sampling.max_tokens:
            jobs.append((scenario, job))

    for (scenario, _), capture in zip(jobs, store.capture([job for _, job in jobs], label), strict=True):
        if len(capture.tokens):
            stream = model.tokenizer.text_stream()
            pieces = [stream.add(token) for token in capture.tokens.tolist()]
            supplied = Supplied(prompt_text(scenario.prompt))
            matches = corpus.index.find("".join(pieces), supplied)
            families = [corpus.families[each.work] for each in matches]
            yield Answer(scenario, capture, pieces, supplied, matches, families)
