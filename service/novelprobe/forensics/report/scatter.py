"""What the report's scatter plots draw: a sample of the items, and their colours by each column."""

from dataclasses import dataclass

import numpy as np

from novelprobe.forensics.analysis import Analysis
from novelprobe.forensics.explain.geometry import umap_layout
from novelprobe.forensics.inputs.collection import Collection
from novelprobe.forensics.inputs.images import thumbnail
from novelprobe.reports.statistics import Array

MAX_POINTS = {"texts": 3000, "images": 1000}
EXCERPT = 400
# The first row stays distinct for most colour-blind readers.
COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#222222", "#b8a900"),
    *("#7b3fbf", "#8c564b", "#7fbf3f", "#f2789f"),
)
GREY = "#a4abb8"


@dataclass(frozen=True)
class Scatter:
    title: str
    across: str
    up: str
    points: list[tuple[int, float, float]]  # the sampled item, and its place from 0 to 1


@dataclass(frozen=True)
class Colouring:
    column: str
    legend: list[tuple[str, str]]
    points: list[tuple[str, str]]  # each sampled item's cell and colour


@dataclass(frozen=True)
class Gallery:
    items: list[dict[str, str]]
    colourings: list[Colouring]  # the first is shown at the start
    maps: list[Scatter]
    discriminants: Scatter | None


def describe(collection: Collection, row: int) -> dict[str, str]:
    if collection.images:
        return {"name": collection.names[row], "image": thumbnail(collection.images[row])}
    text = collection.texts[row]
    return {"name": collection.names[row], "text": text[:EXCERPT] + "…" * (len(text) > EXCERPT)}


def make_gallery(collection: Collection, analysis: Analysis, with_umap: bool, seed: int) -> Gallery:
    rows = np.random.default_rng(seed).permutation(len(collection.names))[: MAX_POINTS[collection.noun]]
    items = [describe(collection, row) for row in rows.tolist()]
    colourings = [_colouring(name, collection.columns[name], rows) for name in _coloured_columns(analysis)]
    maps = []
    for view, components in zip(analysis.views, analysis.components, strict=True):
        values = components.values[rows]
        maps.append(_scatter(f"PCA: {view.embedder}", ("PC1", "PC2"), values))
        if with_umap:
            maps.append(_scatter(f"UMAP: {view.embedder}", ("", ""), umap_layout(values, seed)))

    discriminants = None
    if analysis.supervised:
        positions = analysis.supervised.positions[rows]
        names = ("LD1", "LD2" if positions.shape[1] > 1 else "PC1")
        discriminants = _scatter(
            "Held-out discriminants", names, np.hstack([positions, analysis.components[0].values[rows]])
        )
    return Gallery(items, colourings, maps, discriminants)


def _coloured_columns(analysis: Analysis) -> list[str]:
    """The label, then an audit's verdict, then the categories that the components show best."""
    recovered = analysis.views[0].recovered
    names = [
        name for name, each in analysis.properties.items() if 0 < len(each.categories or ()) <= len(COLOURS)
    ]
    names.sort(key=lambda name: (name.endswith("verdict"), recovered.get(name, 0)), reverse=True)
    label = [analysis.supervised.comparison.classification.label] if analysis.supervised else []
    return list(dict.fromkeys(label + names))


def _colouring(column: str, cells: list[str], rows: Array) -> Colouring:
    legend = dict(zip(sorted(set(cells) - {""}), COLOURS, strict=False))
    return Colouring(
        column, list(legend.items()), [(cells[row], legend.get(cells[row], GREY)) for row in rows]
    )


def _scatter(title: str, axes: tuple[str, str], values: Array) -> Scatter:
    places = np.pad(values, ((0, 0), (0, 1)))[:, :2].astype(float)  # there may be only one component
    places -= np.nanmin(places, axis=0)
    places /= np.maximum(np.nanmax(places, axis=0), 1e-9)
    points = [
        (at, across, up) for at, (across, up) in enumerate(places.round(3).tolist()) if np.isfinite(across)
    ]
    return Scatter(title, *axes, points)
