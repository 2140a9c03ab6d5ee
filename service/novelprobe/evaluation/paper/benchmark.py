"""A labelled set of texts, with the rows that may choose and the rows that are only reported."""

from dataclasses import dataclass

import numpy as np

from novelprobe.errors import InputError
from novelprobe.evaluation.paper import ExperimentOptions
from novelprobe.evaluation.paper.tables import Table
from novelprobe.learning.folds import FOLDS, grouped_folds
from novelprobe.reports.statistics import Array
from novelprobe.training.texts import LabelledTexts, instructions, read_labelled


@dataclass(frozen=True)
class Benchmark:
    data: LabelledTexts
    validation: Array
    test: Array

    @classmethod
    def of_parts(cls, validation: LabelledTexts, test: LabelledTexts) -> Benchmark:
        rows = np.arange(len(validation.texts) + len(test.texts))
        return cls(validation.followed_by(test), *np.split(rows, [len(validation.texts)]))

    @classmethod
    def built_in(cls, limit: int, seed: int) -> Benchmark:
        return cls.of_parts(
            instructions("validation").balanced(limit, seed), instructions("test").balanced(limit, seed)
        )

    @classmethod
    def drawn_from(cls, data: LabelledTexts, limit: int, seed: int) -> Benchmark:
        data = data.balanced(limit, seed)
        too_few = InputError(
            f"{data.source} has too few groups to put both classes in validation and in test."
        )
        if len(set(data.groups)) < FOLDS:
            raise too_few
        folds = grouped_folds(data.labels, data.groups, seed)
        validation, test = np.flatnonzero(folds == 0), np.flatnonzero(folds)
        if any(len(set(data.labels[rows].tolist())) < 2 for rows in (validation, test)):
            raise too_few
        return cls(data, validation, test)

    def table(self, subject: str) -> Table:
        sizes = f"{len(self.test)} test texts. {len(self.validation)} others made every choice."
        return Table(f"{subject}, on {self.data.source}", [sizes])

    def judge(self, table: Table, method: str, scores: Array) -> Array:
        return table.judge(method, scores, self.data.labels, self.validation, self.test)

    def text_baselines(self) -> dict[str, Array]:
        """These need no model. TF-IDF learns from the validation texts."""
        return {
            "TF-IDF": self.data.part(self.validation).tfidf_logits(self.data.texts),
            "Length": np.array([len(text) for text in self.data.texts]),
        }


def read_benchmarks(options: ExperimentOptions) -> list[Benchmark]:
    sets = [read_labelled(path, options.group) for path in options.benchmarks]
    return [Benchmark.drawn_from(each, options.max_prompts, options.seeds[0]) for each in sets]
