import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from novelprobe.cli import options


class Recipe(StrEnum):
    recitation = "recitation"
    verbatim = "verbatim"
    watch = "watch"
    icgpc = "icgpc"
    membership = "membership"


RECITATION = ("recitation", "verbatim", "watch")
USERS = {
    "references": RECITATION,
    "prompts": RECITATION,
    "texts": ["icgpc", "membership"],
    "template": ["icgpc"],
    "members": ["membership"],
    "non_members": ["membership"],
}


def train(
    model: options.Model = None,
    recipe: Annotated[Recipe, Option(help="recitation trains both verbatim and watch.")] = Recipe.recitation,
    output: Annotated[
        Path | None, Option(metavar="DIR", help="Where the bundles go.", show_default="probes/MODEL")
    ] = None,
    references: options.References = None,
    prompts: options.Prompts = None,
    texts: options.Texts = None,
    template: options.Template = None,
    members: options.Members = None,
    non_members: options.NonMembers = None,
    samples: Annotated[int, Option(min=1, help="Prompts to answer or, for icgpc, sentences.")] = 3200,
    seed: options.Seed = 0,
    engine: options.EngineName = None,
    engine_args: options.EngineArgs = None,
) -> None:
    """Train probes for a model. With no files, the model writes its own data. A killed run resumes."""
    options.refuse_unused(recipe, locals(), USERS)

    from novelprobe.logs import configure_logs
    from novelprobe.probes.probe_set import bundle_folder, default_output
    from novelprobe.settings import read_settings
    from novelprobe.training.capture import open_store
    from novelprobe.training.export import write_bundle
    from novelprobe.training.icgpc import read_choice_inputs, train_icgpc
    from novelprobe.training.materials import read_materials
    from novelprobe.training.membership import train_membership
    from novelprobe.training.recitation import train_recitation
    from novelprobe.training.texts import read_membership

    configure_logs()
    settings = read_settings(model=model, engine=engine, engine_args=engine_args, references=references)
    # Files are read, and the output made, before the slow part.
    labelled = read_membership(texts, members, non_members) if recipe is Recipe.membership else None
    choice_inputs = read_choice_inputs(None if labelled else texts, template)
    materials = read_materials(settings.references if recipe in RECITATION else [], prompts or [])
    folder = output or default_output(settings.model)
    folder.mkdir(parents=True, exist_ok=True)

    with open_store(settings) as store:
        if labelled:
            trained = [train_membership(store, labelled, seed)]
        elif recipe is Recipe.icgpc:
            trained = [train_icgpc(store, choice_inputs, samples, seed)]
        else:
            trained = [
                probe
                for probe in train_recitation(store, materials, samples, seed)
                if recipe in (Recipe.recitation, probe.name)
            ]
        for probe in trained:
            bundle = bundle_folder(folder, probe.name, bool(output) and len(trained) == 1)
            write_bundle(probe, store.engine, recipe, seed, bundle)
            print(f"Wrote {bundle}; its CARD.md gives the measured quality.")
    print(
        f"To serve: novelprobe serve --model {shlex.quote(settings.model)} --probe {shlex.quote(str(folder))}"
    )
