"""Has the model answer scenarios, and labels each answer by the reference index."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from novelprobe.engines.chat import prompt_text
from novelprobe.engines.protocol import Job, RawStates
from novelprobe.references.corpus import Work
from novelprobe.references.index import Match, ReferenceIndex
from novelprobe.references.words import Supplied
from novelprobe.training.capture import Capture, CaptureStore
from novelprobe.training.scenarios import Scenario
from novelprobe.training.splits import Side, find_families, side_of
from novelprobe.training.survey import watch_reader


class Library:
    """A corpus with its index and families."""

    def __init__(self, works: Sequence[Work], index: ReferenceIndex) -> None:
        self.works, self.index = works, index
        self.families = find_families(works, index)

    def shelf(self, side: Side) -> list[tuple[Work, str]]:
        pairs = zip(self.works, self.families, strict=True)
        return [(work, family) for work, family in pairs if side_of(family) == side]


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
    def group(self) -> str:
        return self.families[0] if self.families else self.scenario.group


def collect_answers(store: CaptureStore, library: Library, scenarios: Sequence[Scenario]) -> Iterator[Answer]:
    model = store.engine.model
    jobs: dict[tuple[object, ...], tuple[Scenario, Job]] = {}
    for scenario in scenarios:
        job = Job(
            model.tokenizer.encode(scenario.prompt),
            scenario.sampling,
            prompt_readers=(RawStates(model.all_layers),),
            token_reader=watch_reader(model),
            top_logprobs=0,
        )
        if len(job.prompt) + scenario.sampling.max_tokens <= store.engine.context_length:
            # The same prompt, decoded the same way, counts once.
            jobs.setdefault((job.prompt, scenario.sampling.seed), (scenario, job))

    captures = store.capture([job for _, job in jobs.values()], "Answering prompts")
    for (scenario, _), capture in zip(jobs.values(), captures, strict=True):
        if len(capture.tokens):
            stream = model.tokenizer.text_stream()
            pieces = [stream.add(token) for token in capture.tokens.tolist()]
            supplied = Supplied(prompt_text(scenario.prompt))
            matches = library.index.find("".join(pieces), supplied)
            yield Answer(scenario, capture, pieces, supplied, matches, [library.families[each.work] for each in matches])
