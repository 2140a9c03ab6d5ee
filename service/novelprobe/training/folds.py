"""Cross-validation by family, so that every answer gets a score from a network that never saw its work."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedGroupKFold

FOLDS = 5


def assign_folds(groups: Sequence[str], labels: Sequence[bool]) -> dict[str, int]:
    splits = StratifiedGroupKFold(min(FOLDS, len(set(groups)))).split(groups, labels, groups)
    return {groups[row]: fold for fold, (_, rows) in enumerate(splits) for row in rows}


def folds_of(groups: Sequence[str], assigned: dict[str, int]) -> NDArray[np.int64]:
    """A group that no answer belongs to is never held out."""
    return np.array([assigned.get(group, -1) for group in groups], np.int64)
