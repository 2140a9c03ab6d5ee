"""Runs every analysis on a collection's embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from novelprobe.forensics.classifier.comparison import Comparison, compare_classifiers
from novelprobe.forensics.classifier.lda import discriminants
from novelprobe.forensics.classifier.task import Task
from novelprobe.forensics.explain.geometry import Components, principal_components
from novelprobe.forensics.explain.phrases import PhraseFinder
from novelprobe.forensics.explain.regression import Axis, Property, explain, properties_of, recovered
from novelprobe.forensics.inputs.collection import Collection
from novelprobe.forensics.inputs.embedders import Embeddings
from novelprobe.forensics.inputs.images import pixels_of
from novelprobe.learning.tfidf import TermFeatures
from novelprobe.reports.statistics import Array

LEADING_COMPONENTS = 10
LEADING_DISCRIMINANTS = 5
PIXELS = "Plain pixels"


@dataclass(frozen=True)
class View:
    """What one embedder's principal components show."""

    embedder: str
    variance_shares: list[float]
    components: list[Axis]
    recovered: dict[str, float]  # each property's R squared on the leading components together


@dataclass(frozen=True)
class Supervised:
    comparison: Comparison
    discriminants: list[Axis]
    class_phrases: dict[str, list[str]]
    positions: Array  # [items, discriminants], NaN where an item has no label


@dataclass(frozen=True)
class Analysis:
    properties: dict[str, Property]
    components: list[Components]
    views: list[View]
    supervised: Supervised | None


def analyse(
    collection: Collection, embedders: Sequence[Embeddings], task: Task | None, seed: int
) -> Analysis:
    properties = properties_of(collection)
    finder = PhraseFinder(collection.texts, collection.distinct, seed) if collection.texts else None
    components = [principal_components(each.last_layer, seed) for each in embedders]
    views = [
        _view(each.name, own, properties, finder) for each, own in zip(embedders, components, strict=True)
    ]
    supervised = _supervise(collection, embedders, task, properties, finder) if task else None
    return Analysis(properties, components, views, supervised)


def _view(
    name: str, components: Components, properties: dict[str, Property], finder: PhraseFinder | None
) -> View:
    leading = components.values[:, :LEADING_COMPONENTS]
    axes = [
        explain(f"PC{at + 1}", components.shares[at], values, properties, finder)
        for at, values in enumerate(leading.T)
    ]
    fits = {
        against: fit for against, each in properties.items() if (fit := recovered(leading, each)) is not None
    }
    return View(name, components.shares, axes, fits)


def _supervise(
    collection: Collection,
    embedders: Sequence[Embeddings],
    task: Task,
    properties: dict[str, Property],
    finder: PhraseFinder | None,
) -> Supervised:
    def for_every_item(values: Array) -> Array:
        spread = np.full((len(collection.names), *values.shape[1:]), np.nan)
        spread[task.rows] = values
        return spread

    wording = TermFeatures.of(collection.texts) if collection.texts else None
    if collection.images:
        embedders = [*embedders, Embeddings(PIXELS, pixels_of(collection))]
    comparison = compare_classifiers(task, embedders, wording)
    positions = for_every_item(discriminants(comparison.members[0].held_out)[:, :LEADING_DISCRIMINANTS])
    return Supervised(
        comparison=comparison,
        discriminants=[
            explain(f"LD{at + 1}", None, values, properties, finder) for at, values in enumerate(positions.T)
        ],
        class_phrases={
            name: finder.find(for_every_item(task.labels == at))[0]
            for at, name in enumerate(task.classes)
            if finder
        },
        positions=positions,
    )
