"""Table 2: a probe trained on member and non-member texts, beside baselines with and without the model."""

import re

import numpy as np

from novelprobe.evaluation.paper import ExperimentOptions
from novelprobe.evaluation.paper.likelihood import score_texts
from novelprobe.evaluation.paper.tables import Experiment, Table
from novelprobe.training.capture import CaptureStore
from novelprobe.training.labelled import split_rows
from novelprobe.training.recipes.membership import HELD_OUT, capture_wrapped, fit_finalists, winner
from novelprobe.training.texts import LabelledTexts, read_labelled, read_membership

YEAR = re.compile(r"\b(?:19|20)\d\d\b")


def prepare(options: ExperimentOptions) -> Experiment:
    data = read_membership(options.texts, options.members, options.non_members)
    tests: list[LabelledTexts | None] = [
        read_labelled(path).without(data).balanced(options.max_prompts, options.seeds[0])
        for path in options.benchmarks
    ]
    return lambda store: [_run(store, data, test, options.seeds) for test in tests or [None]]


def _run(store: CaptureStore, data: LabelledTexts, own_test: LabelledTexts | None, seeds: range) -> Table:
    """Each seed splits `data` anew. With `own_test`, the test rows are that set's."""
    everything = data.followed_by(own_test) if own_test else data
    views, labels = capture_wrapped(store, everything), everything.labels
    baselines = score_texts(store, everything.texts)
    baselines["Latest year in the text"] = np.array(
        [max(map(int, YEAR.findall(text)), default=0) for text in everything.texts]
    )
    table = Table(f"Membership, on {everything.source}")
    for seed in seeds:
        training, validation, test = split_rows(data.labels, HELD_OUT, seed)
        if own_test:
            training, test = np.concatenate([training, test]), np.arange(len(data.texts), len(labels))
        scores = baselines | {"TF-IDF": data.part(training).tfidf_logits(everything.texts)}
        finalists = fit_finalists(views, training, validation, seed)
        scores |= {f"{each.wrapper}: {each.candidate.kind}": each.logits for each in finalists}
        scores["membership, as chosen on validation"] = winner(finalists).logits
        for method, values in scores.items():
            table.judge(method, values, labels, validation, test)
    table.notes.append(f"{len(training)} training, {len(validation)} validation and {len(test)} test texts.")
    return table
