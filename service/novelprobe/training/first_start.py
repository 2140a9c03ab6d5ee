"""Fits the probes of a model that `serve` has none for."""

import gc
import shlex
import shutil
import sys

from filelock import FileLock

from novelprobe.errors import InputError
from novelprobe.model.hosted import HostedModel, find_model
from novelprobe.probes.probe_set import NoProbeError, fitted_folder, load_probes
from novelprobe.settings import Settings
from novelprobe.training.capture import open_store
from novelprobe.training.export import write_bundle
from novelprobe.training.recipes.recitation.data import read_training_data
from novelprobe.training.recipes.recitation.recipe import train_recitation


def fit_missing_probes(settings: Settings) -> None:
    model = find_model(settings.model)
    # Replicas may share the cache folder. One fits, and the others wait for it.
    with FileLock(fitted_folder(model).with_suffix(".lock")):
        try:
            load_probes(model)
        except NoProbeError:
            try:
                _fit(settings, model)
            except InputError as error:
                if not settings.references:
                    raise
                raise InputError(f"{error} {_train_on_references(settings)}") from error
    gc.collect()  # the server is about to load the weights again


def _train_on_references(settings: Settings) -> str:
    command = ["novelprobe", "train", "--model", settings.model]
    command += [part for path in settings.references for part in ("--references", str(path))]
    return f"`serve` needs probes too, and does not fit them on its references: run `{shlex.join(command)}`."


def _fit(settings: Settings, model: HostedModel) -> None:
    folder = fitted_folder(model)
    print(f"{model.id} has no probes yet, so they are fitted now. A stopped run resumes.", file=sys.stderr)
    (captures := folder / ".captures").mkdir(parents=True, exist_ok=True)
    with open_store(settings, model, captures) as store:
        for probe in train_recitation(store, read_training_data([], []), samples=None, seed=0):
            write_bundle(probe, store.engine, "recitation", 0, folder / probe.name)
            print(f"Wrote {folder / probe.name}. {probe.summary}", file=sys.stderr)
    shutil.rmtree(captures)
