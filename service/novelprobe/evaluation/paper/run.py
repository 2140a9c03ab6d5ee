"""Runs an experiment, and records what it ran on."""

from importlib import import_module
from pathlib import Path

from novelprobe.evaluation.paper import EXPERIMENTS, ExperimentOptions
from novelprobe.evaluation.paper.tables import Experiment, Table
from novelprobe.probes.saving import library_versions
from novelprobe.reports.pages import write_results
from novelprobe.settings import Settings
from novelprobe.training.capture import open_store


def run_experiment(settings: Settings, experiment: ExperimentOptions, folder: Path) -> list[Table]:
    run: Experiment = import_module(f"{__package__}.{EXPERIMENTS[experiment.name][0]}").prepare(experiment)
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
    results = {"setup": setup, "tables": tables}
    write_results(folder, results, "evaluation/paper/tables.html.jinja", **results)
    return tables
