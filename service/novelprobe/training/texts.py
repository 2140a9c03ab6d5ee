"""Texts in two classes: the built-in instructions, and users' labelled files."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from novelprobe.errors import InputError
from novelprobe.files.rows import Row
from novelprobe.files.tables import TEXT_COLUMNS, read_texts
from novelprobe.files.text import read_documents
from novelprobe.learning.tfidf import TfidfBaseline
from novelprobe.reports.statistics import Array
from novelprobe.training import wordings

MIN_PER_CLASS = 10
LABELS = dict.fromkeys(("1", "1.0", "true", "yes", "member", "recall"), True) | dict.fromkeys(
    ("0", "0.0", "false", "no", "non-member", "compose"), False
)
DOLLY_CATEGORIES = {"open_qa": True, "general_qa": True, "creative_writing": False}


@dataclass(frozen=True)
class LabelledTexts:
    source: str
    texts: list[str]
    labels: NDArray[np.bool_]
    groups: list[str]

    def part(self, rows: NDArray[np.intp]) -> LabelledTexts:
        texts, groups = ([values[row] for row in rows] for values in (self.texts, self.groups))
        return LabelledTexts(self.source, texts, self.labels[rows], groups)

    def tfidf_logits(self, texts: list[str]) -> Array:
        """From the baseline that learns these texts."""
        return TfidfBaseline.fit(self.texts, self.labels).logits(texts)

    def followed_by(self, other: LabelledTexts) -> LabelledTexts:
        return LabelledTexts(
            " and ".join(dict.fromkeys((self.source, other.source))),
            self.texts + other.texts,
            np.concatenate([self.labels, other.labels]),
            self.groups + other.groups,
        )

    def without(self, other: LabelledTexts) -> LabelledTexts:
        seen, rows = set(other.texts), zip(self.texts, self.labels.tolist(), self.groups, strict=True)
        return _collect(self.source, (row for row in rows if row[0] not in seen))

    def balanced(self, limit: int, seed: int) -> LabelledTexts:
        """As many of one class as of the other, and at most `limit` in all."""
        order = np.random.default_rng(seed).permutation(len(self.texts))
        classes = order[self.labels[order]], order[~self.labels[order]]
        size = min(max(limit // 2, MIN_PER_CLASS), *map(len, classes))
        return self.part(np.concatenate([rows[:size] for rows in classes]))


def instructions(part: Literal["validation", "test"]) -> LabelledTexts:
    """Model-written and model-labelled. The positive class calls for recall, the other for composition."""
    folder = files(wordings) / "instructions"
    return _collect(
        "the built-in instructions",
        (
            (text, kind == "recall", text)
            for kind in ("recall", "compose")
            for text in (folder / f"{part}-{kind}.txt").read_text(encoding="utf-8").splitlines()
        ),
    )


def read_labelled(path: Path, group: str | None = None) -> LabelledTexts:
    """Rows have a `label`, or else a `category` as in Dolly."""

    def rows() -> Iterator[tuple[str, bool, str]]:
        for text, row in read_texts(path, ("text", *TEXT_COLUMNS)):
            if group and row.find([group]) in (None, ""):
                raise InputError(f"{path}, line {row.line}: nothing under {group!r}.")
            if (label := _label(path, row)) is not None:
                yield text, label, str(row.find([group])) if group else text

    return _collect(path.name, rows())


def read_membership(labelled: Path | None, positives: Path | None, negatives: Path | None) -> LabelledTexts:
    """One labelled file or, for each class, a file of texts or a folder with one text in each file."""
    if labelled and not (positives or negatives):
        return read_labelled(labelled)
    if labelled or not (positives and negatives):
        raise InputError(
            "Membership needs either --members and --non-members, or --texts with a label column."
        )

    def texts(path: Path) -> Iterator[str]:
        if path.is_dir():
            return read_documents(path)
        return (text for text, _ in read_texts(path, ("text", *TEXT_COLUMNS)))

    rows = (
        (text, label, text) for path, label in ((positives, True), (negatives, False)) for text in texts(path)
    )
    return _collect(f"{positives.name} and {negatives.name}", rows)


def _label(path: Path, row: Row) -> bool | None:
    label, category = row.find(["label"]), row.find(["category"])
    if label is None and category is not None:
        return None if row.find(["context"]) else DOLLY_CATEGORIES.get(str(category).strip().casefold())
    if (spelling := str(label).strip().casefold()) not in LABELS:
        found = "no 'label'" if label is None else f"the label {str(label)[:40]!r}"
        raise InputError(f"{path}, line {row.line} has {found}. It must be 1 or 0.")
    return LABELS[spelling]


def _collect(source: str, rows: Iterable[tuple[str, bool, str]]) -> LabelledTexts:
    """A repeated text counts once, or it could be tested on after being trained on."""
    labels: dict[str, set[bool]] = {}
    groups = {}
    for text, label, group in rows:
        labels.setdefault(text.strip(), set()).add(label)
        groups[text.strip()] = group
    # A text with both labels teaches nothing.
    kept = {text: next(iter(found)) for text, found in labels.items() if len(found) == 1}
    positives = sum(kept.values())
    if min(positives, len(kept) - positives) < MIN_PER_CLASS:
        raise InputError(
            f"{source}: each class needs {MIN_PER_CLASS} texts of its own, and they have {positives} and "
            f"{len(kept) - positives}."
        )
    return LabelledTexts(source, list(kept), np.array(list(kept.values())), [groups[text] for text in kept])
