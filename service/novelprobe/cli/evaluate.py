from pathlib import Path
from typing import Annotated

from typer import Option

from novelprobe.cli import options


def evaluate(
    model: options.Model = None,
    probe: options.Probes = None,
    references: options.References = None,
    prompts: options.Prompts = None,
    output: Annotated[Path, Option(metavar="DIR", help="For results.json and report.html.")] = Path("report"),
    samples: Annotated[int, Option(min=0, help="Generated requests about held-out works.")] = 1000,
    max_prompts: Annotated[int, Option(min=1, help="How many of --prompts to draw.")] = 1000,
    max_tokens: Annotated[int, Option(min=1, help="The length of answers to --prompts.")] = 64,
    seed: options.Seed = 0,
    engine: options.EngineName = None,
    engine_args: options.EngineArgs = None,
) -> None:
    """Generate answers, label them by the references, and measure the probes beside simple baselines."""
    from novelprobe.evaluation.report import write_report
    from novelprobe.evaluation.trial import TrialSize, run_trial
    from novelprobe.logs import configure_logs
    from novelprobe.settings import read_settings
    from novelprobe.training.materials import read_materials

    configure_logs()
    settings = read_settings(
        model=model, engine=engine, engine_args=engine_args, probe=probe, references=references
    )
    materials = read_materials(settings.references, prompts or [])
    output.mkdir(parents=True, exist_ok=True)
    trial = run_trial(settings, materials, TrialSize(samples, max_prompts, max_tokens), seed)
    for finding in write_report(trial, output):
        print(finding)
    print(f"Wrote {output / 'report.html'} and {output / 'results.json'}.")
