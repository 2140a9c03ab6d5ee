"""What there is to classify, and the folds that it is tested on."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from novelprobe.errors import InputError
from novelprobe.forensics.inputs.collection import Collection
from novelprobe.learning.folds import grouped_folds
from novelprobe.reports.statistics import Array

MAX_CLASSES = 100
HUMAN_NAMES = ("human", "real")
GENERATED = "generated"


@dataclass(frozen=True)
class Task:
    column: str
    classes: list[str]
    rows: Array  # the items that have a label, less those that repeat another with its label
    labels: Array  # for each of those, its index in `classes`
    folds: Array

    @property
    def fold_rows(self) -> list[Array]:
        return [np.flatnonzero(self.folds == fold) for fold in np.unique(self.folds)]

    @property
    def human(self) -> int | None:
        """The human class, where it is one of three or more."""
        humans = [at for at, name in enumerate(self.classes) if name.casefold() in HUMAN_NAMES]
        return humans[0] if len(self.classes) > 2 and len(humans) == 1 else None


def make_task(collection: Collection, label: str, group: str | None, seed: int) -> Task:
    column = collection.column_named(label)
    cells = collection.columns[column]
    examples = {pair: row for row, pair in enumerate(zip(collection.originals.tolist(), cells, strict=True))}
    rows = np.array(sorted(row for (_, cell), row in examples.items() if cell), np.intp)
    classes = sorted({cells[row] for row in rows})
    if len(classes) < 2:
        found = f"only the class {classes[0]!r}" if classes else "no label"
        raise InputError(f"{column!r} holds {found}, and a classifier needs two classes.")
    index = {name: at for at, name in enumerate(classes)}
    labels, groups = np.array([index[cells[row]] for row in rows]), _groups(collection, group)[rows]

    spread = np.bincount(np.unique(np.stack([labels, groups]), axis=1)[0])
    if spread.min() < 2:
        rare = int(spread.argmin())
        unit = f"value of {group!r}" if group and (labels == rare).sum() > 1 else "distinct example"
        raise InputError(
            f"The class {classes[rare][:80]!r} in {column!r} has only one {unit} (see "
            f"{collection.names[rows[labels == rare][0]]}). Each class needs at least two."
        )
    if len(classes) > MAX_CLASSES:
        raise InputError(f"{column!r} has {len(classes)} classes; the limit is {MAX_CLASSES}.")
    folds = grouped_folds(labels, groups, seed)
    if (reach := np.bincount(np.unique(np.stack([labels, folds]), axis=1)[0])).min() < 2:
        raise InputError(
            f"The class {classes[reach.argmin()][:80]!r} lies in too few groups. Try another --seed."
        )
    if len(labels) - np.bincount(folds).max() <= len(classes):
        raise InputError("There are too few labelled items to learn from. Give at least three of each class.")
    return Task(column, classes, rows, labels, folds)


def _groups(collection: Collection, group: str | None) -> Array:
    """An item stays with its copies, and with the others of its group."""
    if not group:
        return collection.originals
    cells, rows = collection.columns[collection.column_named(group)], np.arange(len(collection.names))
    first: dict[str, int] = {}
    leaders = [first.setdefault(cell, row) if cell else row for row, cell in enumerate(cells)]
    ends = np.tile(rows, 2), np.concatenate([collection.originals, leaders])
    links = coo_array((np.ones(2 * len(rows)), ends), shape=(len(rows), len(rows)))
    return np.asarray(connected_components(links, directed=False)[1])
