"""The unsupervised views: principal components, and UMAP on top of them."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from novelprobe.errors import InputError
from novelprobe.forensics.inputs.saved import key_of, saved_or_made
from novelprobe.reports.statistics import Array

COMPONENTS = 30
NEIGHBOURS = 15


@dataclass(frozen=True)
class Components:
    values: Array  # [items, components]
    shares: list[float]  # of the variance


def principal_components(vectors: Array, seed: int) -> Components:
    if not np.ptp(vectors, axis=0).any():
        raise InputError("Every item has the same embedding, so there is nothing to analyse.")
    pca = PCA(min(COMPONENTS, len(vectors) - 1, vectors.shape[1]), random_state=seed)
    values = pca.fit_transform(StandardScaler().fit_transform(vectors))
    real = pca.explained_variance_ratio_ > 1e-6  # repeated items leave components of rounding error
    return Components(values[:, real], pca.explained_variance_ratio_[real].tolist())


def umap_layout(values: Array, seed: int) -> Array:
    """Saved like an embedding, because UMAP takes a while even to import."""

    def lay_out(_: list[Array]) -> Iterator[Array]:
        with warnings.catch_warnings(action="ignore"):
            from umap import UMAP

            neighbours = min(NEIGHBOURS, len(values) - 1)
            yield UMAP(neighbours, init="random", random_state=seed, n_jobs=1).fit_transform(values)

    return np.asarray(
        saved_or_made([key_of("umap", str(seed), values.tobytes())], [values], lay_out, "UMAP")[0]
    )
