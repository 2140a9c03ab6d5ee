"""Table 1, rows 5 to 8, and Table 3: the same training on other choices, or on none."""

from collections.abc import Sequence

import numpy as np

from novelprobe.evaluation.paper import ExperimentOptions
from novelprobe.evaluation.paper.benchmark import Benchmark
from novelprobe.evaluation.paper.tables import Experiment, Table
from novelprobe.model.tokenizer import user_turn
from novelprobe.training.candidates import SMALL, best_of_each_kind, choose
from novelprobe.training.capture import CaptureStore
from novelprobe.training.labelled import Labelled, capture_states
from novelprobe.training.recipes.icgpc import choice
from novelprobe.training.recipes.icgpc import recipe as icgpc
from novelprobe.training.wordings import fill, wording

# Each names its wording in ablations.toml.
TASKS = {
    "Copy or compose": None,
    "Separate instructions": "separate",
    "Repeat or backwards": "backwards",
    "Happy or sad": "endings",
    "Numbers or nouns": "lists",
}


def prepare(options: ExperimentOptions) -> Experiment:
    inputs, seeds = icgpc.read_choice_inputs(options.texts, options.template), options.seeds
    benchmark = Benchmark.built_in(options.max_prompts, seeds[0])
    return lambda store: _run(
        store, inputs.sentences(store, options.samples, seeds[0]), inputs.template, benchmark, seeds
    )


def _run(
    store: CaptureStore, sentences: Sequence[str], template: str | None, benchmark: Benchmark, seeds: range
) -> list[Table]:
    prompts = icgpc.as_requests(store, benchmark.data)
    chooser = prompts.part(benchmark.validation)
    tables = [benchmark.table(f"Ablations with {kind}") for kind in ("the small network", "the chosen probe")]
    for task, name in TASKS.items():
        try:
            choices = _capture(store, sentences, template, name)
        except choice.UnbalancedError as error:
            tables[0].notes.append(f"{task} was left out. {error}")
            continue
        tables[0].notes.append(
            f"{task}: {len(choices.labels)} sentences, {choices.labels.mean():.0%} with the first option."
        )
        for seed in seeds:
            training, validation, test = icgpc.split_choices(choices, seed)
            candidates = icgpc.fit_candidates(training, validation, [SMALL], seed)
            chosen = choose(best_of_each_kind(candidates, chooser), chooser)
            for table, each in zip(tables, (candidates[0], chosen), strict=True):
                in_domain = {"In domain, validation": validation, "In domain, test": test}
                table.add(task, {measure: each.accuracy(part) for measure, part in in_domain.items()})
                benchmark.judge(table, task, each.logits(prompts.states))
    return tables


def _capture(
    store: CaptureStore, sentences: Sequence[str], template: str | None, name: str | None
) -> Labelled:
    words = wording("ablations")[name] if name else {}
    if "instructions" not in words:
        task = choice.ChoiceTask(**words) if name else None
        offer = choice.pick_balanced(store, sentences, None if name else template, task)
        return choice.capture_choices(store, offer, sentences)
    # With no choice, the label is the instruction.
    turns = [
        user_turn(fill(words["instructions"][at % 2], {"text": each})) for at, each in enumerate(sentences)
    ]
    return Labelled(capture_states(store, turns, "Capturing instructions"), np.arange(len(turns)) % 2 == 0)
