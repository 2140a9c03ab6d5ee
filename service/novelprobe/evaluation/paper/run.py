"""Reads an experiment's files, runs it, and logs what it ran on."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from novelprobe.errors import InputError
from novelprobe.evaluation.paper.ablations import run_ablations
from novelprobe.evaluation.paper.benchmark import Benchmark
from novelprobe.evaluation.paper.membership import run_membership
from novelprobe.evaluation.paper.tables import Table, write_tables
from novelprobe.evaluation.paper.transfer import run_transfer
from novelprobe.evaluation.paper.zero_shot import run_zero_shot
from novelprobe.probes.probe_set import load_probes
from novelprobe.probes.saving import library_versions
from novelprobe.settings import Settings
from novelprobe.training.capture import CaptureStore, open_store
from novelprobe.training.choice import capture_choices, pick_balanced
from novelprobe.training.icgpc import read_choice_inputs
from novelprobe.training.texts import LabelledTexts, read_labelled, read_membership


@dataclass(frozen=True)
class Experiment:
    name: str
    texts: Path | None
    members: Path | None
    non_members: Path | None
    template: Path | None
    benchmarks: list[Path]
    group: str | None
    samples: int
    max_prompts: int
    max_tokens: int
    seeds: range


def run_experiment(settings: Settings, experiment: Experiment, folder: Path) -> list[Table]:
    prepare = {"membership": _membership, "zero-shot": _zero_shot}.get(experiment.name, _choices)
    run = prepare(settings, experiment)  # a bad file fails before the model loads
    folder.mkdir(parents=True, exist_ok=True)
    with open_store(settings) as store:
        tables = run(store)
    setup: dict[str, object] = {
        "experiment": experiment.name,
        "model": settings.model,
        "weights_fingerprint": store.engine.model.weights_fingerprint,
        "engine": settings.engine,
        "dtype": store.engine.dtype,
        **{name: value.name for name, value in vars(experiment).items() if isinstance(value, Path)},
        **{name: value for name, value in vars(experiment).items() if isinstance(value, int)},
        "benchmarks": [path.name for path in experiment.benchmarks],
        "group": experiment.group,
        "seeds": list(experiment.seeds),
        **library_versions(),
    }
    write_tables(tables, setup, folder)
    return tables


def _benchmarks(experiment: Experiment) -> list[Benchmark]:
    sets = [read_labelled(path, experiment.group) for path in experiment.benchmarks]
    return [Benchmark.drawn_from(each, experiment.max_prompts, experiment.seeds[0]) for each in sets]


def _choices(_: Settings, experiment: Experiment) -> Callable[[CaptureStore], list[Table]]:
    inputs, seeds = read_choice_inputs(experiment.texts, experiment.template), experiment.seeds
    benchmarks = [Benchmark.built_in(experiment.max_prompts, seeds[0]), *_benchmarks(experiment)]

    def run(store: CaptureStore) -> list[Table]:
        sentences = inputs.sentences(store, experiment.samples, seeds[0])
        if experiment.name == "ablations":
            return run_ablations(store, sentences, inputs.template, benchmarks[0], seeds)
        choices = capture_choices(store, pick_balanced(store, sentences, inputs.template), sentences)
        tables = run_transfer(store, choices, benchmarks, experiment.max_tokens, seeds)
        tables[0].notes.append(
            f"The built-in instructions are model-written and model-labelled. The model copied "
            f"{choices.labels.mean():.0%} of {len(choices.labels)} sentences."
        )
        return tables

    return run


def _membership(_: Settings, experiment: Experiment) -> Callable[[CaptureStore], list[Table]]:
    data = read_membership(experiment.texts, experiment.members, experiment.non_members)
    tests: list[LabelledTexts | None] = [
        read_labelled(path).without(data).balanced(experiment.max_prompts, experiment.seeds[0])
        for path in experiment.benchmarks
    ]
    return lambda store: [run_membership(store, data, test, experiment.seeds) for test in tests or [None]]


def _zero_shot(settings: Settings, experiment: Experiment) -> Callable[[CaptureStore], list[Table]]:
    if not (benchmarks := _benchmarks(experiment)):
        raise InputError("The zero-shot experiment needs --benchmark: texts with a label of 1 or 0.")

    def run(store: CaptureStore) -> list[Table]:
        probes = load_probes(store.engine.model, settings.probe).prompt
        if not (probe := next((each for each in probes if each.name == "icgpc"), None)):
            raise InputError(
                "There is no icgpc probe. Train one with --recipe icgpc, and give it with --probe."
            )
        return [run_zero_shot(store, probe, benchmark) for benchmark in benchmarks]

    return run
