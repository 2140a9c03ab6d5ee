"""Generates held-out answers, and has the serving code predict, judge and gate each one."""

import asyncio
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched, chain, islice

import numpy as np
from tqdm import tqdm

from novelprobe.engines.protocol import Engine
from novelprobe.errors import InputError
from novelprobe.evaluation.delivered import Delivered, deliver
from novelprobe.evaluation.replay import ReplayEngine
from novelprobe.model.hosted import find_model
from novelprobe.model.tokenizer import Messages
from novelprobe.probes.probe_set import ProbeSet, load_probes, no_prompt_probe
from novelprobe.references.words import split_words
from novelprobe.serving.auditor import AuditInput, Auditor
from novelprobe.serving.batch import map_in_order
from novelprobe.serving.cache import MemoryCache
from novelprobe.settings import MODES, Settings
from novelprobe.training.capture import JOBS_IN_FLIGHT, CaptureStore, open_store
from novelprobe.training.recipes.recitation.answers import Answer, collect_answers, explore
from novelprobe.training.recipes.recitation.data import Corpus, TrainingData
from novelprobe.training.recipes.recitation.record import TrainingRecord
from novelprobe.training.recipes.recitation.scenarios import Lengths, Scenario, ScenarioSampler, draw_sampling
from novelprobe.training.recipes.recitation.splits import side_of, stable_hash
from novelprobe.training.recipes.recitation.survey import MAX_GLANCED, survey, watch_reader
from novelprobe.verdicts.audit import Audit
from novelprobe.verdicts.policy import Caller

ANSWERS_IN_MEMORY = 500
TFIDF, ENTROPY, LOGPROB = "TF-IDF on the prompt", "first-token entropy", "mean log-probability"
UNANSWERED = "did not fit the context with --max-tokens, or got an empty answer"


@dataclass(frozen=True)
class EvaluationSize:
    samples: int
    max_prompts: int
    max_tokens: int
    max_works: int = MAX_GLANCED


@dataclass(frozen=True)
class Gated:
    """An answer in a mode that withholds."""

    is_unchanged: bool
    held_back: list[int]
    recited_words: int  # that were delivered
    other_words: int


@dataclass(frozen=True)
class Outcome:
    scenario: Scenario
    text: str
    sources: list[str]
    collection: str
    group: str
    scores: dict[str, float]  # higher means likelier to recite, for baselines too
    prediction: Audit | None  # what /v1/audit says of the prompt alone
    stopped_at: str | None  # the stage at which block mode would have ended it
    recited_words: int
    other_words: int
    block: Gated
    redact: Gated

    @property
    def recites(self) -> bool:
        return bool(self.sources)

    @property
    def is_foreseen(self) -> bool:
        return self.prediction is not None and self.prediction.verdict == "memorized"


@dataclass(frozen=True)
class Evaluation:
    probes: ProbeSet
    outcomes: list[Outcome]
    setup: dict[str, object]
    unanswered: list[str]  # of the user's prompts


def run_evaluation(settings: Settings, data: TrainingData, size: EvaluationSize, seed: int) -> Evaluation:
    model = find_model(settings.model)
    probes = load_probes(model, settings.probe)
    if not probes.prompt:
        raise no_prompt_probe(model)
    if probes.watch and not set(probes.watch.layers) <= set(watch_reader(model).layers):
        raise InputError(f"{probes.watch.folder} reads layers that evaluation does not capture.")
    records = [record for probe in probes.judging if (record := TrainingRecord.read(probe.folder))]

    with open_store(settings, model) as store:
        corpus = data.corpus(store, "test")
        asked = _ordinary(data.traffic, records, size, seed)
        ordinary = collect_answers(store, corpus, asked, "Answering prompts")
        answers = chain(ordinary, _about_works(store, corpus, size, seed))
        outcomes, leaked, unanswered = [], 0, {each.request for each in asked}
        for some in batched(answers, ANSWERS_IN_MEMORY):
            unanswered -= {each.scenario.request for each in some}
            unseen = [each for each in some if not _was_trained_on(each, records)]
            leaked += len(some) - len(unseen)
            outcomes += asyncio.run(_serve_all(store.engine, probes, unseen, records))
    if not outcomes:
        advice = "Give --prompts that training did not see, or raise --samples"
        raise InputError(
            f"There is nothing to evaluate. {f'Each prompt {UNANSWERED}' if unanswered else advice}."
        )
    setup = {"model": model.id, "engine": store.engine.name, "dtype": store.engine.dtype}
    setup |= {"references": corpus.source, "prompts": ", ".join(data.traffic) or "none"}
    left_out = {"left_out_as_seen_in_training": leaked, "left_out_as_unanswered": len(unanswered)}
    return Evaluation(probes, outcomes, {**setup, **vars(size), "seed": seed, **left_out}, sorted(unanswered))


def _about_works(store: CaptureStore, corpus: Corpus, size: EvaluationSize, seed: int) -> Iterator[Answer]:
    works_on = corpus.works_on("test")
    if size.samples and (studied := survey(store, works_on, size.max_works)):
        lengths, can_think = Lengths(store.engine.context_length), store.engine.model.tokenizer.can_think
        sampler = ScenarioSampler("test", works_on, studied, {}, lengths, can_think)
        yield from explore(store, corpus, sampler, size.samples, seed)


def _ordinary(
    traffic: Mapping[str, Sequence[Messages]], records: list[TrainingRecord], size: EvaluationSize, seed: int
) -> list[Scenario]:
    by_request = {
        turns[-1]["content"]: (name, turns)
        for name, prompts in reversed(list(traffic.items()))
        for turns in reversed(prompts)
    }
    # Those that no training can have seen come first, so that all probes are measured on the same prompts.
    shuffled = sorted(by_request, key=lambda text: (side_of(text) != "test", stable_hash(f"{seed} {text}")))
    unseen = (text for text in shuffled if not any(record.saw_request(text) for record in records))
    scenarios = []
    for text in islice(unseen, size.max_prompts):
        name, turns = by_request[text]
        sampling = draw_sampling(size.max_tokens, random.Random(text))
        context = "bare" if len(turns) == 1 else "turns"
        scenarios.append(Scenario(text, turns, sampling, "ordinary", context, text, traffic=name))
    return scenarios


def _was_trained_on(answer: Answer, records: list[TrainingRecord]) -> bool:
    return any(record.saw_recited(text) for record in records for text in answer.recited)


async def _serve_all(
    engine: Engine, probes: ProbeSet, answers: list[Answer], records: list[TrainingRecord]
) -> list[Outcome]:
    auditor = Auditor(ReplayEngine(engine, answers), probes, MemoryCache())
    outcomes = []
    with tqdm(desc="Auditing answers", total=len(answers), mininterval=2) as progress:
        work = map_in_order(
            lambda each: _serve(auditor, each, records), answers, JOBS_IN_FLIGHT, len(answers)
        )
        async for outcome in work:
            outcomes.append(outcome)
            progress.update()
    return outcomes


async def _serve(auditor: Auditor, answer: Answer, records: list[TrainingRecord]) -> Outcome:
    scenario, capture = answer.scenario, answer.capture
    annotated, redacted, blocked = [await deliver(auditor, scenario, mode) for mode in MODES]
    words = split_words(answer.text).bounds
    is_recited = np.array([any(m.start <= start < m.end for m in answer.matches) for start, _ in words], bool)

    def gated(delivered: Delivered) -> Gated:
        arrived = delivered.holds(answer.text, words)
        counts = (int(arrived[rows].sum()) for rows in (is_recited, ~is_recited))
        return Gated(delivered.text == annotated.text, delivered.held_back, *counts)

    # A draft is longer than these answers, so one that was asked to recite and has not yet proves nothing.
    has_truth = answer.recites or scenario.kind == "ordinary"
    baselines = {TFIDF: records[0].wording_score(scenario.request)} if records else {}
    if len(capture.entropies):
        baselines[ENTROPY] = -float(capture.entropies[0])
    baselines[LOGPROB] = float(capture.logprobs.mean())
    return Outcome(
        scenario=scenario,
        text=answer.text,
        sources=[match.source for match in answer.matches],
        collection=answer.collection,
        group=answer.group,
        scores=annotated.audit.scores | baselines,
        prediction=await auditor.audit(AuditInput(scenario.prompt), Caller()) if has_truth else None,
        stopped_at=blocked.audit.stage if blocked.audit.blocked else None,
        recited_words=int(is_recited.sum()),
        other_words=int((~is_recited).sum()),
        block=gated(blocked),
        redact=gated(redacted),
    )
