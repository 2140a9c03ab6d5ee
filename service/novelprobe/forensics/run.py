"""From files to a report: everything that can be wrong with the input is found before a model loads."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from novelprobe.errors import InputError
from novelprobe.forensics.analysis import analyse
from novelprobe.forensics.classifier.export import export_classifier, write_classifier
from novelprobe.forensics.classifier.task import Task, make_task
from novelprobe.forensics.explain.contaminants import rank_contaminants
from novelprobe.forensics.inputs.collection import FOLDER, Collection, read_collection
from novelprobe.forensics.inputs.embedders import DEFAULT_VISION_MODEL, HOSTED, embed
from novelprobe.forensics.inputs.images import pixels_of
from novelprobe.forensics.report.scatter import make_gallery
from novelprobe.forensics.report.writing import RANKING_FILE, write_report
from novelprobe.probes.saving import library_versions
from novelprobe.settings import Settings

CLASSIFIER_FOLDER = "classifier"
MIN_TRUSTED = 20  # with fewer, the ranking is little better than chance


@dataclass(frozen=True)
class Request:
    input: Path
    column: str | None = None
    label: str | None = None
    group: str | None = None
    reference: Path | None = None
    embedders: Sequence[str] = ()
    umap: bool = True
    seed: int = 0


def run_analysis(request: Request, settings: Settings, folder: Path) -> list[str]:
    collection = read_collection(request.input, request.column, request.label)
    names = list(dict.fromkeys(request.embedders)) or [DEFAULT_VISION_MODEL if collection.images else HOSTED]
    trusted = _trusted(request, collection, names[0])
    for each in (collection, trusted):
        if each and each.images:
            pixels_of(each)  # opens them all, so an unreadable one is named at once
    task = _task(request, collection)
    folder.mkdir(parents=True, exist_ok=True)

    embedders = [embed(collection, name, settings) for name in names]
    if len({each.name for each in embedders}) < len(embedders):
        raise InputError("Two embedders have the same name. Rename one, or analyse them apart.")
    first, seed = embedders[0], request.seed
    analysis = analyse(collection, embedders, task, seed)
    suspicion = (
        rank_contaminants(first.depths, embed(trusted, names[0], settings).depths, seed) if trusted else None
    )
    setup: dict[str, object] = {
        "input": request.input.resolve().name,
        "column": collection.text_column,
        "label": task and task.column,
        "group": request.group,
        "reference": request.reference and request.reference.resolve().name,
        "embedders": ", ".join(each.name for each in embedders),
        "seed": seed,
        **library_versions(),
    }
    gallery = make_gallery(collection, analysis, request.umap, seed)
    findings = write_report(folder, collection, analysis, gallery, suspicion, setup)
    if task and analysis.supervised:
        network = export_classifier(analysis.supervised.comparison, task, first, collection.texts)
        write_classifier(
            folder / CLASSIFIER_FOLDER, network, analysis.supervised.comparison, first, settings, seed
        )
    unwritten = [name for name, is_new in ((CLASSIFIER_FOLDER, task), (RANKING_FILE, trusted)) if not is_new]
    return findings + [
        f"{folder / name} is from an earlier run." for name in unwritten if (folder / name).exists()
    ]


def _trusted(request: Request, collection: Collection, embedder: str) -> Collection | None:
    if not request.reference:
        return None
    if embedder.endswith(".npy"):
        raise InputError(
            f"--reference needs a model to embed it, and {embedder} holds only the input's vectors."
        )
    trusted = read_collection(request.reference, request.column)
    if trusted.noun != collection.noun:
        raise InputError(
            f"{collection.path} holds {collection.noun}, and {trusted.path} holds {trusted.noun}."
        )
    if (size := len(trusted.distinct)) < MIN_TRUSTED:
        raise InputError(
            f"{trusted.path} has {size} distinct {trusted.noun}; a reference needs {MIN_TRUSTED}."
        )
    return trusted


def _task(request: Request, collection: Collection) -> Task | None:
    has_subfolders = request.input.is_dir() and len(set(collection.columns.get(FOLDER, ())) - {""}) > 1
    if label := request.label or (FOLDER if has_subfolders else None):
        return make_task(collection, label, request.group, request.seed)
    if request.group:
        raise InputError("--group keeps rows together in the classifier's folds, so it needs --label.")
    return None
