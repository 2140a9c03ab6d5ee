"""An experiment's figures, one for each seed, and the files that they are written to."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from novelprobe.reports.statistics import Array
from novelprobe.training.capture import CaptureStore
from novelprobe.training.cards import markdown_table
from novelprobe.training.labelled import DecisionRule

P_VALUE = "p, against icgpc"


@dataclass
class Table:
    title: str
    notes: list[str] = field(default_factory=list)
    rows: dict[str, dict[str, list[float]]] = field(default_factory=dict)  # method, measure, seed

    def add(self, method: str, figures: Mapping[str, float]) -> None:
        for measure, value in figures.items():
            self.rows.setdefault(method, {}).setdefault(measure, []).append(value)

    def judge(self, method: str, scores: Array, labels: Array, validation: Array, test: Array) -> Array:
        """Maps the labels and sets the threshold on `validation`. Returns which of `test` were right."""
        cut = DecisionRule.fit(scores[validation], labels[validation])
        correct = cut.correct(scores[test], labels[test])
        self.add(method, {"Accuracy": float(correct.mean()), "AUC": cut.auc(scores[test], labels[test])})
        return correct

    @property
    def columns(self) -> list[str]:
        return ["Method", *dict.fromkeys(measure for row in self.rows.values() for measure in row)]

    @property
    def cells(self) -> list[list[str]]:
        return [
            [method, *(_cell(measure, row.get(measure)) for measure in self.columns[1:])]
            for method, row in self.rows.items()
        ]

    def markdown(self) -> str:
        return "\n\n".join([f"## {self.title}", markdown_table(self.columns, self.cells), *self.notes])


type Experiment = Callable[[CaptureStore], list[Table]]


def _cell(measure: str, values: list[float] | None) -> str:
    if not values:
        return ""
    if measure == P_VALUE:
        return f"{max(values):.1g}"
    spread = f" ± {100 * np.std(values, ddof=1):.1f}" if len(set(values)) > 1 else ""
    return f"{100 * np.mean(values):.1f}{spread}"
