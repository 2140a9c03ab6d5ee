"""The experiments of the NovelProbe paper, on any model. This module is light, since `--help` reads it."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ExperimentOptions:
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
    probes: list[Path]


# Each experiment's module here, and the options that it reads. The module's `prepare(options)` reads the
# files before the model loads, and returns an `Experiment`.
EXPERIMENTS = {
    "transfer": ("transfer", ("texts", "template", "benchmark", "group")),
    "ablations": ("ablations", ("texts", "template")),
    "membership": ("membership", ("texts", "members", "non_members", "benchmark")),
    "zero-shot": ("zero_shot", ("probe", "benchmark", "group")),
}
