import shlex
from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import Annotated

from typer import Option

from novelprobe.cli import options
from novelprobe.training.recipes import RECIPES, TrainOptions

Recipe = StrEnum("Recipe", list(RECIPES))  # type: ignore[misc]


def train(
    model: options.Model = None,
    recipe: Annotated[Recipe, Option(help="recitation trains both verbatim and watch.")] = Recipe[
        "recitation"
    ],
    output: Annotated[
        Path | None, Option(metavar="DIR", help="Where the bundles go.", show_default="probes/MODEL")
    ] = None,
    references: options.References = None,
    prompts: options.Prompts = None,
    texts: options.Texts = None,
    template: options.Template = None,
    members: options.Members = None,
    non_members: options.NonMembers = None,
    samples: Annotated[
        int | None,
        Option(
            min=1,
            help="Prompts to answer or, for icgpc, sentences.",
            show_default="3200, or with no files what 60,000 tokens allow",
        ),
    ] = None,
    seed: options.Seed = 0,
    engine: options.EngineName = None,
    engine_args: options.EngineArgs = None,
) -> None:
    """Train probes for a model. With no files, the model writes its own data. A killed run resumes."""
    options.refuse_unused(recipe, locals(), RECIPES)

    from novelprobe.logs import configure_logs
    from novelprobe.probes.probe_set import bundle_folder, default_output
    from novelprobe.settings import read_settings
    from novelprobe.training.capture import open_store
    from novelprobe.training.export import write_bundle

    configure_logs()
    settings = read_settings(model=model, engine=engine, engine_args=engine_args, references=references)
    # Files are read, and the output made, before the slow part.
    files = (settings.references, prompts or [], texts, template, members, non_members)
    module = import_module(f"novelprobe.training.recipes.{RECIPES[recipe][0]}")
    trainer = module.prepare(TrainOptions(recipe, *files, samples, seed))
    folder = output or default_output(settings.model)
    folder.mkdir(parents=True, exist_ok=True)

    with open_store(settings) as store:
        trained = trainer(store)
        for probe in trained:
            bundle = bundle_folder(folder, probe.name, bool(output) and len(trained) == 1)
            write_bundle(probe, store.engine, recipe, seed, bundle)
            print(f"Wrote {bundle}. {probe.summary}")
    print(
        f"To serve: novelprobe serve --model {shlex.quote(settings.model)} --probe {shlex.quote(str(folder))}"
    )
