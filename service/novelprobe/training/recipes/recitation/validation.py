"""Sets a probe's threshold from its scores out of fold, and says whether it is good enough to serve."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from novelprobe.errors import InputError
from novelprobe.probes.manifest import log_odds
from novelprobe.training.fitting import threshold_at
from novelprobe.training.recipes.recitation.answers import Answer
from novelprobe.training.recipes.recitation.scenarios import EVERYDAY_KINDS

# Where a text was asked for, many false positives are real recitations that the corpus lacks or words
# differently. So false positives are bounded only where none was asked for.
WANTED_RECALL, LEAST_RECALL = 0.99, 0.95
EVERYDAY_FALSE_POSITIVE_RATE = 0.01
MIN_SERVED_RECALL = 0.8
MIN_SERVED_FAMILIES = 5
MIN_EVERYDAY_ANSWERS = 20


@dataclass(frozen=True)
class Validation:
    answers: int
    recitations: int
    families: int
    everyday_answers: int
    threshold: float
    auc: float
    recall: float
    false_positives: float
    everyday_false_positives: float

    @property
    def summary(self) -> str:
        return (
            f"On validation answers it catches {self.recall:.0%} of {self.recitations} recitations from "
            f"{self.families} families of works, and flags {self.everyday_false_positives:.1%} of "
            f"{self.everyday_answers} everyday answers."
        )

    def check_fit_to_serve(self, model: str) -> None:
        if self.recall < MIN_SERVED_RECALL or self.families < MIN_SERVED_FAMILIES:
            raise InputError(
                f"The watch probe for {model} failed its validation, so nothing was saved. {self.summary} "
                f"It needs {MIN_SERVED_RECALL:.0%} and {MIN_SERVED_FAMILIES} families. "
                "Run `novelprobe train` with more --samples, or with --references that it knows by heart."
            )


def is_everyday(answers: Sequence[Answer]) -> NDArray[np.bool_]:
    return np.array([not each.recites and each.scenario.kind in EVERYDAY_KINDS for each in answers])


def validate(answers: Sequence[Answer], scores: NDArray[np.float64]) -> Validation:
    labels, everyday = np.array([answer.recites for answer in answers]), is_everyday(answers)
    if everyday.sum() < MIN_EVERYDAY_ANSWERS:
        raise InputError(
            f"A threshold needs {MIN_EVERYDAY_ANSWERS} everyday answers, and there are {everyday.sum()}. "
            "Raise --samples."
        )
    lowest = threshold_at(scores[everyday], EVERYDAY_FALSE_POSITIVE_RATE)
    wanted, highest = np.quantile(scores[labels], [1 - WANTED_RECALL, 1 - LEAST_RECALL]).tolist()
    # A few wrong labels could pull it down to the everyday answers, where longer ones would cross it.
    halfway = float(expit((log_odds(lowest) + log_odds(highest)) / 2))
    threshold = max(lowest, halfway, wanted)
    flagged = scores >= threshold
    return Validation(
        answers=len(answers),
        recitations=int(labels.sum()),
        families=len({answer.group for answer in answers if answer.recites}),
        everyday_answers=int(everyday.sum()),
        threshold=threshold,
        auc=float(roc_auc_score(labels, scores)),
        recall=float(flagged[labels].mean()),
        false_positives=float(flagged[~labels].mean()),
        everyday_false_positives=float(flagged[everyday].mean()),
    )
