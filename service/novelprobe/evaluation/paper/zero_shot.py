"""Tables 5 and 6: a trained `icgpc` bundle on another task's texts, with no retraining."""

import numpy as np

from novelprobe.evaluation.paper.benchmark import Benchmark
from novelprobe.evaluation.paper.likelihood import score_texts
from novelprobe.evaluation.paper.tables import Table
from novelprobe.probes.probe import Probe
from novelprobe.training.capture import CaptureStore
from novelprobe.training.icgpc import as_requests


def run_zero_shot(store: CaptureStore, probe: Probe, benchmark: Benchmark) -> Table:
    states = as_requests(store, benchmark.data).states[:, probe.layers]
    scores = score_texts(store, benchmark.data.texts) | benchmark.text_baselines()
    scores[probe.name] = probe.read(np.ascontiguousarray(states.numpy()))
    table = benchmark.table("Zero-shot transfer")
    table.notes.append(f"The probe has the digest {probe.digest}.")
    for method, values in scores.items():
        benchmark.judge(table, method, values)
    return table
