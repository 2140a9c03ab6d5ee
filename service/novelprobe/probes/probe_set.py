"""Finds the bundles for a model, and refuses those made for another."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from novelprobe.errors import InputError
from novelprobe.files.store import cache_folder
from novelprobe.model.hosted import HostedModel
from novelprobe.probes.manifest import (
    MANIFEST_FILE,
    NETWORK_FILE,
    Kind,
    Manifest,
    name_memories,
    read_manifest,
)
from novelprobe.probes.probe import Probe

DECIDING_PROBE = "verbatim"
FITTED_PROBES = (DECIDING_PROBE, "watch")
PACKAGE = Path(__file__).resolve().parents[1]
# In the wheel, and in a checkout.
SHIPPED_FOLDERS = (PACKAGE / "probe_models", PACKAGE.parents[1] / "probe_models")


@dataclass(frozen=True)
class ProbeSet:
    all: tuple[Probe, ...]

    @cached_property
    def prompt(self) -> tuple[Probe, ...]:
        """The first decides, unless a request names another."""
        return tuple(probe for probe in self.all if probe.manifest.kind == "prompt")

    @cached_property
    def watch(self) -> Probe | None:
        return self.of_kind("token")

    @cached_property
    def judging(self) -> list[Probe]:
        """Those that tell memorized from novel."""
        return [probe for probe in (*self.prompt, self.watch) if probe]

    @property
    def tested_on(self) -> str:
        """The kinds of memory that the probe with the last word was tested on, and those that it was not."""
        last = self.watch or next(iter(self.prompt), None)
        return name_memories(last.manifest.tested_on if last else ())

    def of_kind(self, kind: Kind) -> Probe | None:
        return next((probe for probe in self.all if probe.manifest.kind == kind), None)

    @property
    def layers(self) -> list[int]:
        return sorted({layer for probe in self.all for layer in probe.layers})

    @property
    def names(self) -> list[str]:
        return [probe.name for probe in self.judging]


def load_probes(model: HostedModel, folders: Sequence[Path] = ()) -> ProbeSet:
    """Each folder is a bundle or holds some. If none judges memorization, the model's own are added."""
    probes = [Probe.load(bundle) for folder in folders for bundle in _bundles_in(folder)]
    if not any(probe.manifest.kind in ("prompt", "token") for probe in probes):
        probes += _shipped_for(model) or _fitted_for(model)
    probes.sort(key=lambda probe: probe.name != DECIDING_PROBE)
    for probe in probes:
        if mismatch := _mismatch(probe.manifest, model):
            raise InputError(
                f"{probe.folder} was trained for {mismatch}. {_remedy(model, probe.manifest.recipe)}"
            )

    names = [probe.name for probe in probes]
    kinds = [probe.manifest.kind for probe in probes if probe.manifest.kind != "prompt"]
    if len(set(names)) < len(names) or len(set(kinds)) < len(kinds):
        raise InputError(
            "Give each probe once, and at most one each that watches, tells membership or classifies. "
            f"These are: {', '.join(f'{probe.name} in {probe.folder}' for probe in probes)}."
        )
    loaded = ProbeSet(tuple(probes))
    if not loaded.prompt and (loaded.watch or not probes):
        raise no_prompt_probe(model)
    return loaded


class NoProbeError(InputError):
    """No bundle was given, shipped or fitted for this model."""


def no_prompt_probe(model: HostedModel) -> NoProbeError:
    return NoProbeError(
        f"There is no probe that judges prompts for {model.id}. {_remedy(model)} "
        "For a fine-tuned model, also give `train` its fine-tuning data as --references."
    )


def default_output(model_id: str) -> Path:
    return Path("probes", Path(model_id).name)


def fitted_folder(model: HostedModel) -> Path:
    """Where `serve` keeps the probes that it fits itself."""
    return cache_folder() / f"probes-{model.weights_fingerprint}-{model.tokenizer.template_fingerprint}"


def bundle_folder(output: Path, name: str, is_alone: bool) -> Path:
    """Where a trained probe goes: over its older self, and never over or out of sight of another."""
    bundles = [manifest.parent for manifest in _files_named(MANIFEST_FILE, output)]
    own = next((bundle for bundle in bundles if read_manifest(bundle).name == name), None)
    return own or (output if is_alone and not bundles else output / name)


def _files_named(name: str, folder: Path) -> list[Path]:
    return [*folder.glob(name), *sorted(folder.glob(f"[!.]*/{name}"))]


def _bundles_in(folder: Path) -> list[Path]:
    """A network counts too, so that a bundle that has lost its manifest is an error and not a gap."""
    files = [*_files_named(MANIFEST_FILE, folder), *_files_named(NETWORK_FILE, folder)]
    if not files:
        raise InputError(f"{folder} holds no probe bundle: it has no {MANIFEST_FILE}.")
    return list(dict.fromkeys(file.parent for file in files))


def _shipped_for(model: HostedModel) -> list[Probe]:
    shipped = next((folder for folder in SHIPPED_FOLDERS if folder.is_dir()), PACKAGE)
    bundles = sorted(manifest.parent for manifest in shipped.glob(f"*/*/{MANIFEST_FILE}"))
    return [Probe.load(each) for each in bundles if not _mismatch(read_manifest(each), model)]


def _fitted_for(model: HostedModel) -> list[Probe]:
    """The cache folder is an accelerator, so a damaged bundle there counts as none."""
    try:
        return [Probe.load(fitted_folder(model) / name) for name in FITTED_PROBES]
    except InputError:
        return []


def _mismatch(manifest: Manifest, model: HostedModel) -> str | None:
    if manifest.weights_fingerprint != model.weights_fingerprint:
        return f"other weights ({manifest.model}) than those of {model.id}"
    if manifest.template_fingerprint != model.tokenizer.template_fingerprint:
        return f"another chat template than that of {model.id}"
    if not manifest.layers or not set(manifest.layers) <= set(model.all_layers):
        return f"layers that {model.id} does not have"
    return None


def _remedy(model: HostedModel, recipe: str = "recitation") -> str:
    name, output = shlex.quote(model.id), shlex.quote(str(default_output(model.id)))
    if recipe == "analyze":
        return f"Only the hosted model's embeddings are served: run `novelprobe analyze --model {name}`."
    data = " --members FILE --non-members FILE" * (recipe == "membership")
    return (
        f"Run `novelprobe train --model {name} --recipe {shlex.quote(recipe)}{data} --output {output}`, "
        f"then add `--probe {output}`."
    )
