"""Reads reference works from text files, JSON Lines or CSV."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from novelprobe.errors import InputError
from novelprobe.files.tables import TABLE_SUFFIXES, container_of, read_texts
from novelprobe.files.text import TEXT_SUFFIXES, files_in, read_lines


@dataclass(frozen=True)
class Work:
    title: str
    text: str
    author: str = ""
    family: str = ""  # works that share one are never split between training and testing
    collection: str = ""


def corpus_files(paths: Sequence[Path]) -> list[Path]:
    files: list[Path] = []
    suffixes = (*TEXT_SUFFIXES, *TABLE_SUFFIXES)
    for path in paths:
        if not path.exists():
            raise InputError(f"The references {path} do not exist.")
        found = files_in(path, suffixes) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path} holds no file that ends in {', '.join(suffixes)}.")
        files += found
    return files


def read_works(files: Sequence[Path]) -> Iterator[Work]:
    for file in files:
        if container_of(file) not in TABLE_SUFFIXES:
            yield Work(file.stem, "".join(read_lines(file)), collection=file.parent.name)
            continue
        for text, row in read_texts(file, ("text", "content")):
            title = row.find(["title"]) or row.find(["id"]) or f"{file.name}, line {row.line}"
            author, family, part = (
                str(row.find([name]) or "") for name in ("author", "family", "collection")
            )
            yield Work(
                str(title),
                text,
                author,
                family,
                f"{file.stem}: {part}" if part and part not in file.stem else file.stem,
            )
