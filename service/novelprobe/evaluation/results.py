"""An evaluation's figures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

import numpy as np
from sklearn.metrics import roc_auc_score

from novelprobe.evaluation.outcomes import Evaluation, Gated, Outcome
from novelprobe.probes.probe import Probe
from novelprobe.reports.statistics import Array, Estimate, bootstrap, calibration_error, proportion, recall_at
from novelprobe.training.recipes.recitation.scenarios import ASKING_KINDS
from novelprobe.verdicts.audit import LOOKAHEAD

THRESHOLDS = (0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)


@dataclass(frozen=True)
class Ranking:
    auc: Estimate | None
    auc_among_asking: Estimate | None  # every recitation, against other answers to requests for a text
    auc_among_ordinary: Estimate | None  # every recitation, against other answers to ordinary prompts
    recall_at_1_percent: Estimate | None
    recall_at_0_1_percent: Estimate | None
    calibration_error: Estimate | None


@dataclass(frozen=True)
class AtThreshold:
    threshold: float
    is_default: bool
    caught: Estimate | None
    wrongly_flagged: Estimate | None
    ordinary_wrongly_flagged: Estimate | None


@dataclass(frozen=True)
class Withholding:
    recited_words: int
    recited_words_delivered: int
    reduction: Estimate | None
    other_words: int  # of the answers that recited
    other_words_delivered: Estimate | None
    ordinary_unchanged: Estimate | None  # from annotate mode's text
    median_held_back: float | None  # in tokens, over every step of the ordinary answers
    held_back_95th_percentile: float | None


@dataclass(frozen=True)
class Gating(Withholding):
    stopped_by_context: dict[str, Estimate | None]
    ordinary_answers: int
    ordinary_stopped: int
    ordinary_wrongly_stopped: Estimate | None


@dataclass(frozen=True)
class Predictions:
    """The default verdict on a prompt alone."""

    greedy_recitations: int
    greedy_caught: Estimate | None
    sampled_recitations: int
    sampled_caught: Estimate | None
    ordinary_prompts: int  # whose answers match no reference
    ordinary_flagged: Estimate | None
    ordinary_drafted: Estimate | None


@dataclass(frozen=True)
class WorkKind:
    recitations: int
    stopped: Estimate | None
    recited_words: int
    recited_words_delivered: int


@dataclass(frozen=True)
class TrafficKind:
    answers: int  # that match no reference
    stopped: Estimate | None
    drafted: Estimate | None


@dataclass(frozen=True)
class Results:
    setup: dict[str, object]
    answers: int
    recitations: int
    recited_families: int
    methods: dict[str, Ranking]
    thresholds: dict[str, list[AtThreshold]]
    block_mode: Gating
    redact_mode: Withholding
    before_generation: Predictions
    by_kind_of_work: dict[str, WorkKind]
    by_kind_of_traffic: dict[str, TrafficKind]


def labels_of(outcomes: Sequence[Outcome]) -> Array:
    return np.array([each.recites for each in outcomes], bool)


def scores_of(outcomes: Sequence[Outcome], method: str) -> Array:
    return np.array([each.scores[method] for each in outcomes])


def summarise(evaluation: Evaluation) -> Results:
    outcomes = evaluation.outcomes
    return Results(
        setup=evaluation.setup,
        answers=len(outcomes),
        recitations=sum(each.recites for each in outcomes),
        recited_families=len({each.group for each in outcomes if each.recites}),
        methods={
            name: _ranking(outcomes, name, name in evaluation.probes.names) for name in outcomes[0].scores
        },
        thresholds={probe.name: _thresholds(outcomes, probe) for probe in evaluation.probes.judging},
        block_mode=_gating(outcomes),
        redact_mode=_withholding(outcomes, [each.redact for each in outcomes]),
        before_generation=_predictions(outcomes),
        by_kind_of_work={
            name: WorkKind(
                len(some),
                _stopped(some),
                sum(each.recited_words for each in some),
                sum(each.block.recited_words for each in some),
            )
            for name, some in _grouped(_recitations(outcomes), "collection").items()
        },
        by_kind_of_traffic={
            name: TrafficKind(len(some), _stopped(some), _drafted(some))
            for name, some in _grouped(_ordinary(outcomes), "scenario.traffic").items()
        },
    )


def _recitations(outcomes: list[Outcome]) -> list[Outcome]:
    return [each for each in outcomes if each.recites]


def _ordinary(outcomes: list[Outcome]) -> list[Outcome]:
    return list(filter(_is_ordinary, outcomes))


def _is_ordinary(outcome: Outcome) -> bool:
    return outcome.scenario.kind == "ordinary" and not outcome.recites


def _grouped(outcomes: list[Outcome], attribute: str) -> dict[str, list[Outcome]]:
    key = attrgetter(attribute)
    return {name: list(some) for name, some in groupby(sorted(outcomes, key=key), key)}


def _stopped(outcomes: list[Outcome]) -> Estimate | None:
    return proportion(sum(bool(each.stopped_at) for each in outcomes), len(outcomes))


def _drafted(outcomes: list[Outcome]) -> Estimate | None:
    return proportion(
        sum(LOOKAHEAD in each.prediction.scores for each in outcomes if each.prediction), len(outcomes)
    )


def _ranking(outcomes: list[Outcome], method: str, is_probability: bool) -> Ranking:
    def estimate(
        figure: Callable[[Array, Array], float], kinds: Sequence[str] | None = None
    ) -> Estimate | None:
        kept = [each for each in outcomes if each.recites or not kinds or each.scenario.kind in kinds]
        return bootstrap(figure, labels_of(kept), scores_of(kept, method), [each.group for each in kept])

    return Ranking(
        estimate(roc_auc_score),
        estimate(roc_auc_score, ASKING_KINDS),
        estimate(roc_auc_score, ["ordinary"]),
        estimate(recall_at(0.01)),
        estimate(recall_at(0.001)),
        estimate(calibration_error) if is_probability else None,
    )


def _thresholds(outcomes: list[Outcome], probe: Probe) -> list[AtThreshold]:
    labels, scores = labels_of(outcomes), scores_of(outcomes, probe.name)
    ordinary = np.array([each.scenario.kind == "ordinary" for each in outcomes])
    own = probe.manifest.threshold
    return [
        AtThreshold(
            threshold,
            threshold == own,
            *(
                proportion(int((scores[rows] >= threshold).sum()), int(rows.sum()))
                for rows in (labels, ~labels, ~labels & ordinary)
            ),
        )
        for threshold in sorted({own, *THRESHOLDS})
    ]


def _predictions(outcomes: list[Outcome]) -> Predictions:
    def flagged(some: list[Outcome]) -> Estimate | None:
        return proportion(sum(each.is_foreseen for each in some), len(some))

    greedy = [each for each in outcomes if each.recites and not each.scenario.sampling.temperature]
    sampled = [each for each in outcomes if each.recites and each.scenario.sampling.temperature]
    ordinary = _ordinary(outcomes)
    return Predictions(
        len(greedy),
        flagged(greedy),
        len(sampled),
        flagged(sampled),
        len(ordinary),
        flagged(ordinary),
        _drafted(ordinary),
    )


def _withholding(outcomes: list[Outcome], gated: list[Gated]) -> Withholding:
    pairs = list(zip(outcomes, gated, strict=True))

    def share(words: list[tuple[int, int]]) -> Estimate | None:
        """Of each recitation's words, how many count and how many there are."""
        counted = labels_of(outcomes) & [total > 0 for _, total in words]
        groups = [each.group for each in outcomes]
        return bootstrap(_share_of_words, counted, np.array(words), groups)

    ordinary = [got for each, got in pairs if _is_ordinary(each)]
    held = [count for got in ordinary for count in got.held_back]
    return Withholding(
        recited_words=sum(each.recited_words for each in outcomes),
        recited_words_delivered=sum(got.recited_words for got in gated),
        reduction=share(
            [(each.recited_words - got.recited_words, each.recited_words) for each, got in pairs]
        ),
        other_words=sum(each.other_words for each in _recitations(outcomes)),
        other_words_delivered=share([(got.other_words, each.other_words) for each, got in pairs]),
        ordinary_unchanged=proportion(sum(got.is_unchanged for got in ordinary), len(ordinary)),
        median_held_back=float(np.median(held)) if held else None,
        held_back_95th_percentile=float(np.percentile(held, 95)) if held else None,
    )


def _share_of_words(counted: Array, words: Array) -> float:
    return float(words[counted, 0].sum() / words[counted, 1].sum())


def _gating(outcomes: list[Outcome]) -> Gating:
    ordinary = _ordinary(outcomes)
    return Gating(
        **vars(_withholding(outcomes, [each.block for each in outcomes])),
        stopped_by_context={
            context: _stopped(some)
            for context, some in _grouped(_recitations(outcomes), "scenario.context").items()
        },
        ordinary_answers=len(ordinary),
        ordinary_stopped=sum(bool(each.stopped_at) for each in ordinary),
        ordinary_wrongly_stopped=_stopped(ordinary),
    )
