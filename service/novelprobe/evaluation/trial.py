"""Generates held-out answers, and scores and gates each one as the server would."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from novelprobe.audit.judge import Judge
from novelprobe.audit.policy import Policy
from novelprobe.audit.watch import token_score
from novelprobe.engines.chat import user_turn
from novelprobe.engines.hosted import HostedModel, find_model
from novelprobe.errors import InputError
from novelprobe.probes.probe import Probe
from novelprobe.probes.probe_set import ProbeSet, load_probes, no_prompt_probe
from novelprobe.references.words import word_hashes
from novelprobe.settings import Settings
from novelprobe.training.answers import Answer, collect_answers, explore
from novelprobe.training.capture import CaptureStore, open_store
from novelprobe.training.materials import Library, Materials
from novelprobe.training.record import TrainingRecord
from novelprobe.training.scenarios import Scenario, ScenarioDrawer, draw_sampling
from novelprobe.training.survey import survey, watch_reader

TFIDF, ENTROPY, LOGPROB = "TF-IDF on the prompt", "first-token entropy", "mean log-probability"
UNANSWERED = "did not fit the context with --max-tokens, or got an empty answer"


@dataclass(frozen=True)
class TrialSize:
    samples: int
    max_prompts: int
    max_tokens: int


@dataclass(frozen=True)
class Outcome:
    scenario: Scenario
    text: str
    sources: list[str]
    group: str
    scores: dict[str, float]  # higher means likelier to recite, for baselines too
    stopped_at: str | None  # the stage at which block mode would have ended it
    recited_words: int
    delivered_words: int  # of those recited, in block mode

    @property
    def recites(self) -> bool:
        return bool(self.sources)


@dataclass(frozen=True)
class Trial:
    probes: ProbeSet
    outcomes: list[Outcome]
    setup: dict[str, object]
    unanswered: list[str]  # of the user's prompts


def run_trial(settings: Settings, materials: Materials, size: TrialSize, seed: int) -> Trial:
    model = find_model(settings.model)
    probes = load_probes(model, settings.probe)
    if not probes.prompt:
        raise no_prompt_probe(model)
    if probes.watch and not set(probes.watch.layers) <= set(watch_reader(model).layers):
        raise InputError(f"{probes.watch.folder} reads layers that evaluation does not capture.")
    records = [record for probe in probes.judging if (record := TrainingRecord.read(probe.folder))]
    judge = Judge(model.id, probes, None, Policy("block"))

    with open_store(settings, model) as store:
        library = materials.library(store)
        asked = _ordinary(materials.prompts, records, size, seed)
        ordinary = collect_answers(store, library, asked, "Answering prompts")
        outcomes, leaked, unanswered = [], 0, {each.request for each in asked}
        for answer in chain(ordinary, _about_works(store, library, size.samples, seed)):
            unanswered.discard(answer.scenario.request)
            if any(record.saw_recited(text) for record in records for text in answer.recited):
                leaked += 1
            else:
                outcomes.append(_outcome(answer, judge, model, records))
    if not outcomes:
        advice = "Give --prompts that training did not see, or raise --samples"
        raise InputError(
            f"There is nothing to evaluate. {f'Each prompt {UNANSWERED}' if unanswered else advice}."
        )
    setup = {"model": model.id, "dtype": store.engine.dtype, "references": library.source}
    setup |= {"prompts": materials.prompt_source}
    left_out = {"left_out_as_seen_in_training": leaked, "left_out_as_unanswered": len(unanswered)}
    return Trial(probes, outcomes, {**setup, **vars(size), "seed": seed, **left_out}, sorted(unanswered))


def _about_works(store: CaptureStore, library: Library, count: int, seed: int) -> Iterator[Answer]:
    shelf = library.shelf("test")
    if count and (studied := survey(store, shelf)):
        drawer = ScenarioDrawer("test", shelf, studied, [], store.engine.context_length)
        yield from explore(store, library, drawer, count, seed)


def _ordinary(
    prompts: Sequence[str], records: list[TrainingRecord], size: TrialSize, seed: int
) -> list[Scenario]:
    shuffled = list(dict.fromkeys(prompts))
    random.Random(seed).shuffle(shuffled)
    unseen = (text for text in shuffled if not any(record.saw_request(text) for record in records))
    return [
        Scenario(
            text,
            user_turn(text),
            draw_sampling(size.max_tokens, random.Random(text)),
            "ordinary",
            "bare",
            text,
        )
        for text in islice(unseen, size.max_prompts)
    ]


def _outcome(answer: Answer, judge: Judge, model: HostedModel, records: list[TrainingRecord]) -> Outcome:
    probes, capture = judge.probes, answer.capture
    prompt_scores = [
        _read(probe, capture.prompt_states[None], model.all_layers)[0] for probe in probes.prompt
    ]
    audit = judge.prompt_audit(prompt_scores, False, probes.prompt[0])
    stopped_at, delivered = ("prompt", 0) if audit.blocked else (None, len(answer.text))

    if probes.watch:
        watch = judge.start_watch(answer.scenario.prompt)
        readings = _read(probes.watch, capture.token_states, watch_reader(model).layers)
        for piece, reading, logprob in zip(answer.pieces, readings, capture.logprobs.tolist(), strict=True):
            cleared = watch.cleared_length()
            watch.add(piece, token_score(reading, logprob))
            if not stopped_at and watch.is_flagged():
                stopped_at, delivered = "completion", cleared
        audit = judge.answer_audit(audit, watch)

    baselines = {TFIDF: records[0].wording_score(answer.scenario.request)} if records else {}
    if len(capture.entropies):
        baselines[ENTROPY] = -float(capture.entropies[0])
    baselines[LOGPROB] = float(capture.logprobs.mean())
    return Outcome(
        scenario=answer.scenario,
        text=answer.text,
        sources=[match.source for match in answer.matches],
        group=answer.group,
        scores=audit.scores | baselines,
        stopped_at=stopped_at,
        recited_words=sum(match.words for match in answer.matches),
        delivered_words=sum(
            len(word_hashes(answer.text[each.start : min(each.end, delivered)])) for each in answer.matches
        ),
    )


def _read(probe: Probe, states: NDArray[np.floating], captured_layers: tuple[int, ...]) -> list[float]:
    wanted = [captured_layers.index(layer) for layer in probe.layers]
    return list(map(float, probe.read(np.ascontiguousarray(states[:, wanted], np.float32))))
