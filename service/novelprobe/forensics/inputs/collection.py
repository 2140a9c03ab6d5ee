"""Reads the texts or images to analyse, with their metadata."""

import json
import math
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import xxhash

from novelprobe.errors import InputError
from novelprobe.files.rows import Row
from novelprobe.files.tables import TEXT_COLUMNS, missing_text, read_rows
from novelprobe.files.text import TEXT_SUFFIXES, files_in, read_lines
from novelprobe.probes.manifest import CARD_FILE, MANIFEST_FILE
from novelprobe.reports.statistics import Array

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".gif", ".tif", ".tiff")
FOLDER = "folder"
MIN_ITEMS = 4


@dataclass(frozen=True)
class Collection:
    path: Path
    names: list[str]  # where each item is: a line, or a file
    texts: list[str] = field(default_factory=list)
    images: list[Path] = field(default_factory=list)
    columns: dict[str, list[str]] = field(default_factory=dict)  # an empty cell is ""
    skipped: int = 0  # rows with no text
    text_column: str | None = None

    @cached_property
    def image_digests(self) -> list[bytes]:
        return [xxhash.xxh3_128_digest(file.read_bytes()) for file in self.images]

    @cached_property
    def originals(self) -> Array:
        """For each item, the first that has the same content."""
        contents: list[object] = [*self.texts, *self.image_digests]
        first: dict[object, int] = {}
        return np.array([first.setdefault(content, row) for row, content in enumerate(contents)])

    @property
    def distinct(self) -> Array:
        """Statistics use only these items, since a copy is no new evidence."""
        return np.unique(self.originals)

    @property
    def noun(self) -> str:
        return "images" if self.images else "texts"

    def column_named(self, name: str) -> str:
        if (found := Row(0, {each: each for each in self.columns}).find([name])) is None:
            others = f"Its others are: {', '.join(self.columns)}." if self.columns else "It has only texts."
            raise InputError(f"{self.path} has no column named {name!r}. {others}")
        return str(found)


def read_collection(path: Path, column: str | None, label: str | None = None) -> Collection:
    collection = _read_folder(path, label or FOLDER) if path.is_dir() else _read_table(path, column)
    if (size := len(collection.names)) < MIN_ITEMS:
        raise InputError(f"{path} holds {size} {collection.noun}, and an analysis needs {MIN_ITEMS}.")
    return collection


def _read_folder(folder: Path, label: str) -> Collection:
    images = files_in(folder, IMAGE_SUFFIXES)
    # An earlier analysis may have written its classifier's card inside the folder.
    documents = [
        file
        for file in files_in(folder, TEXT_SUFFIXES)
        if file.name != CARD_FILE or not file.with_name(MANIFEST_FILE).exists()
    ]
    # A README beside the labels' folders is no reason to refuse.
    if any(file.parent != folder for file in images):
        documents = [file for file in documents if file.parent != folder]
    if bool(images) == bool(documents):
        raise InputError(
            f"{folder} holds {len(images)} images and {len(documents)} text files "
            f"({', '.join(TEXT_SUFFIXES)}). It must hold one kind or the other."
        )
    texts = {file: text for file in documents if (text := "".join(read_lines(file)).strip())}
    places = [file.relative_to(folder) for file in images or texts]
    labels = _one_spelling([place.parts[0] if len(place.parts) > 1 else "" for place in places])
    return Collection(
        folder,
        [place.as_posix() for place in places],
        list(texts.values()),
        images,
        {label: labels} if any(labels) else {},
        len(documents) - len(texts),
    )


def _read_table(path: Path, column: str | None) -> Collection:
    wanted = (column,) if column else tuple(dict.fromkeys(("text", *TEXT_COLUMNS, "messages")))
    rows, texts, skipped = [], [], 0
    for row in read_rows(path, wanted):
        if row.problem:
            raise InputError(f"{path}, line {row.line}: {row.problem}")
        if text := _text(row.find(wanted)):
            rows.append(row)
            texts.append(text)
        else:
            skipped += 1
    if not rows:
        cause = f"has {missing_text(wanted)}. Name the column with --column" if skipped else "is empty"
        raise InputError(f"{path} {cause}.")

    names = {name.strip().casefold(): name for row in rows for name in row.cells}
    cells = [{name.strip().casefold(): value for name, value in row.cells.items()} for row in rows]
    text_column = names.pop(next(plain for each in wanted if (plain := each.strip().casefold()) in names))
    columns = {
        name: _one_spelling([_cell(each.get(plain)) for each in cells]) for plain, name in names.items()
    }
    return Collection(path, [f"line {row.line}" for row in rows], texts, [], columns, skipped, text_column)


def _text(value: Any) -> str:
    if isinstance(value, list):  # a conversation
        return "\n".join(
            _text(turn.get("content") or turn.get("text")) for turn in value if isinstance(turn, dict)
        )
    return _cell(value)


def _cell(value: Any) -> str:
    if isinstance(value, float):  # as pandas writes a column of integers with gaps
        value = None if math.isnan(value) else int(value) if value.is_integer() else value
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value)
    return text.strip().encode(errors="replace").decode()


def _one_spelling(cells: list[str]) -> list[str]:
    """Human and human are one value, under the commoner spelling."""
    plain = {cell: normalize("NFKC", cell).casefold() for cell, _ in Counter(cells).most_common()}
    spellings = {key: cell for cell, key in reversed(plain.items())}
    return [spellings[plain[cell]] for cell in cells]
