from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from novelprobe.cli import options
from novelprobe.evaluation.paper import EXPERIMENTS, ExperimentOptions

CHOICES = {
    "recitation": ("", ("probe", "references", "prompts", "write_card")),
    "findings": ("", ("probe", "references", "benchmark")),
    **EXPERIMENTS,
}
ExperimentName = StrEnum("ExperimentName", list(CHOICES))  # type: ignore[misc]


def evaluate(
    experiment: Annotated[
        ExperimentName,
        Option(
            help="recitation measures the served probes, and findings does so on marked findings. "
            "The rest are the paper's."
        ),
    ] = ExperimentName["recitation"],
    model: options.Model = None,
    probe: options.Probes = None,
    references: options.References = None,
    prompts: options.Prompts = None,
    texts: options.Texts = None,
    template: options.Template = None,
    members: options.Members = None,
    non_members: options.NonMembers = None,
    benchmark: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="Texts to test on, labelled 1 or 0, or exported findings. Repeatable."),
    ] = None,
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="Rows of --benchmark that share it are never split.")
    ] = None,
    output: Annotated[Path, Option(metavar="DIR", help="For results.json and report.html.")] = Path("report"),
    write_card: Annotated[
        bool, Option("--write-card", help="Add the findings to each probe's CARD.md.")
    ] = False,
    samples: Annotated[
        int, Option(min=0, help="Generated requests about held-out works or, for icgpc, sentences.")
    ] = 1000,
    max_prompts: Annotated[
        int, Option(min=1, help="How many to draw from --prompts, or from each benchmark.")
    ] = 1000,
    max_tokens: Annotated[int, Option(min=1, help="The length of answers to those prompts.")] = 64,
    max_works: Annotated[
        int, Option(min=1, help="How many references to search for those that the model knows.")
    ] = 2000,
    seed: options.Seed = 0,
    seeds: Annotated[
        int, Option(min=1, help="How many seeds, from --seed up, the paper's probes train with.")
    ] = 5,
    engine: options.EngineName = None,
    engine_args: options.EngineArgs = None,
) -> None:
    """Measure probes beside simple baselines, on generated answers or in one of the paper's experiments."""
    options.refuse_unused(experiment, locals(), CHOICES)

    from novelprobe.evaluation.findings import evaluate_findings
    from novelprobe.evaluation.outcomes import EvaluationSize, run_evaluation
    from novelprobe.evaluation.paper.run import run_experiment
    from novelprobe.evaluation.report import write_cards, write_report
    from novelprobe.evaluation.results import summarise
    from novelprobe.logs import configure_logs
    from novelprobe.settings import read_settings
    from novelprobe.training.recipes.recitation.data import read_training_data

    configure_logs(quiet=True)
    settings = read_settings(
        model=model, engine=engine, engine_args=engine_args, probe=probe, references=references
    )
    if experiment == "recitation":
        data = read_training_data(settings.references, prompts or [])
        output.mkdir(parents=True, exist_ok=True)
        evaluation = run_evaluation(
            settings, data, EvaluationSize(samples, max_prompts, max_tokens, max_works), seed
        )
        results = summarise(evaluation)
        print(*write_report(evaluation, results, output), sep="\n")
        if write_card:
            write_cards(evaluation, results)
    elif experiment == "findings":
        print(*evaluate_findings(settings, benchmark or [], output), sep="\n\n", end="\n\n")
    else:
        files = (texts, members, non_members, template, benchmark or [], group)
        drawn = range(seed, seed + (1 if experiment == "zero-shot" else seeds))  # it trains nothing
        plan = ExperimentOptions(experiment, *files, samples, max_prompts, max_tokens, drawn, settings.probe)
        print(*(table.markdown() for table in run_experiment(settings, plan, output)), sep="\n\n", end="\n\n")
    print(f"Wrote {output / 'report.html'} and {output / 'results.json'}.")
