"""Tables 5 and 6: a trained `icgpc` bundle on another task's texts, with no retraining."""

from pathlib import Path

import numpy as np

from novelprobe.errors import InputError
from novelprobe.evaluation.paper import ExperimentOptions
from novelprobe.evaluation.paper.benchmark import Benchmark, read_benchmarks
from novelprobe.evaluation.paper.likelihood import score_texts
from novelprobe.evaluation.paper.tables import Experiment, Table
from novelprobe.probes.probe_set import load_probes
from novelprobe.training.capture import CaptureStore
from novelprobe.training.recipes.icgpc.recipe import as_requests


def prepare(options: ExperimentOptions) -> Experiment:
    if not (benchmarks := read_benchmarks(options)):
        raise InputError("The zero-shot experiment needs --benchmark: texts with a label of 1 or 0.")
    return lambda store: [_run(store, options.probes, benchmark) for benchmark in benchmarks]


def _run(store: CaptureStore, folders: list[Path], benchmark: Benchmark) -> Table:
    probes = load_probes(store.engine.model, folders).prompt
    if not (probe := next((each for each in probes if each.name == "icgpc"), None)):
        raise InputError("There is no icgpc probe. Train one with --recipe icgpc, and give it with --probe.")
    states = as_requests(store, benchmark.data).states[:, probe.layers]
    scores = score_texts(store, benchmark.data.texts) | benchmark.text_baselines()
    scores[probe.name] = probe.read(np.ascontiguousarray(states.numpy()))
    table = benchmark.table("Zero-shot transfer")
    table.notes.append(f"The probe has the digest {probe.digest}.")
    for method, values in scores.items():
        benchmark.judge(table, method, values)
    return table
