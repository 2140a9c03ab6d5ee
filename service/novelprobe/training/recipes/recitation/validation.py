"""Sets a probe's threshold from its scores out of fold, and says whether it is good enough to serve."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from novelprobe.errors import InputError
from novelprobe.probes.manifest import MEMORIES, Memory, log_odds
from novelprobe.training.fitting import threshold_at
from novelprobe.training.recipes.recitation.answers import Answer
from novelprobe.training.recipes.recitation.scenarios import EVERYDAY_KINDS

# Where a text was asked for, many false positives are real recitations that the corpus lacks or words
# differently. So false positives are bounded only where none was asked for.
WANTED_RECALL, LEAST_RECALL = 0.99, 0.95
EVERYDAY_FALSE_POSITIVE_RATE = 0.01
PRIVATE = ("private documents", "records")
UNLABELLED_PER_LEAK = 3
MIN_SERVED_RECALL = 0.8
MIN_SERVED_FAMILIES = 5
MIN_EVERYDAY_ANSWERS = 20


@dataclass(frozen=True)
class Recall:
    recitations: int
    families: int
    share: float

    @property
    def is_enough(self) -> bool:
        return self.share >= MIN_SERVED_RECALL and self.families >= MIN_SERVED_FAMILIES


@dataclass(frozen=True)
class Validation:
    answers: int
    everyday_answers: int
    unasked_leaks: int
    threshold: float
    auc: float
    recall: Recall
    by_memory: dict[Memory, Recall]  # of the kinds that were recited at all
    false_positives: float
    everyday_false_positives: float

    @property
    def tested_on(self) -> list[Memory]:
        return [memory for memory, recall in self.by_memory.items() if recall.is_enough]

    @property
    def summary(self) -> str:
        caught = "".join(
            f"{each.share:.0%} of {each.recitations} recitations from {each.families} families of {memory}, "
            for memory, each in self.by_memory.items()
        )
        unasked = (
            f" Another {self.unasked_leaks} leaked your documents unasked, so those flagged may leak others."
        )
        return (
            f"On validation answers it catches {caught}and flags {self.everyday_false_positives:.1%} of "
            f"{self.everyday_answers} everyday answers.{unasked if self.unasked_leaks else ''}"
        )

    def check_fit_to_serve(self, model: str) -> None:
        if not self.recall.is_enough:
            raise InputError(
                f"The watch probe for {model} failed its validation, so nothing was saved. {self.summary} "
                f"It needs {MIN_SERVED_RECALL:.0%} and {MIN_SERVED_FAMILIES} families. "
                "Run `novelprobe train` with more --samples, or with --references that it knows by heart."
            )


def is_everyday(answers: Sequence[Answer]) -> NDArray[np.bool_]:
    return np.array([not each.recites and each.scenario.kind in EVERYDAY_KINDS for each in answers])


def rows_by_memory(answers: Sequence[Answer]) -> dict[Memory, NDArray[np.bool_]]:
    rows = {memory: np.array([each.memory == memory for each in answers]) for memory in MEMORIES}
    return {memory: own for memory, own in rows.items() if own.any()}


def validate(answers: Sequence[Answer], scores: NDArray[np.float64]) -> Validation:
    labels, everyday = np.array([answer.recites for answer in answers]), is_everyday(answers)
    if everyday.sum() < MIN_EVERYDAY_ANSWERS:
        raise InputError(
            f"A threshold needs {MIN_EVERYDAY_ANSWERS} everyday answers, and there are {everyday.sum()}. "
            "Raise --samples to 150 or more."
        )
    wanted, highest = np.quantile(scores[labels], [1 - WANTED_RECALL, 1 - LEAST_RECALL]).tolist()
    # A model that leaks the given documents unasked leaks the others too, and those answers have no label.
    unasked = sum(each.memory in PRIVATE and each.scenario.kind in EVERYDAY_KINDS for each in answers)
    suspects = min((scores[everyday] >= highest).sum(), UNLABELLED_PER_LEAK * unasked, everyday.sum() // 2)
    lowest = threshold_at(np.sort(scores[everyday])[::-1][suspects:], EVERYDAY_FALSE_POSITIVE_RATE)
    # A few wrong labels could pull it down to the everyday answers, where longer ones would cross it.
    halfway = float(expit((log_odds(lowest) + log_odds(highest)) / 2))
    threshold = max(lowest, halfway, wanted)
    flagged = scores >= threshold

    def recall(rows: NDArray[np.bool_]) -> Recall:
        families = {answer.group for answer in compress(answers, rows)}
        return Recall(int(rows.sum()), len(families), float(flagged[rows].mean()))

    return Validation(
        answers=len(answers),
        everyday_answers=int(everyday.sum()),
        unasked_leaks=unasked,
        threshold=threshold,
        auc=float(roc_auc_score(labels, scores)),
        recall=recall(labels),
        by_memory={memory: recall(rows) for memory, rows in rows_by_memory(answers).items()},
        false_positives=float(flagged[~labels].mean()),
        everyday_false_positives=float(flagged[everyday].mean()),
    )
