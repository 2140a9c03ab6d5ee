"""Opens text files, compressed or not, and finds them in folders."""

import gzip
import zlib
from collections.abc import Container, Iterator
from itertools import islice
from pathlib import Path

import structlog

from novelprobe.errors import InputError

TEXT_SUFFIXES = (".txt", ".md")
GZIP = ".gz"

log = structlog.get_logger()


def ending(path: Path) -> str:
    """The suffix that says what a file holds: `.csv` for both a.csv and a.CSV.gz."""
    return Path(path.name.lower().removesuffix(GZIP)).suffix


def read_lines(path: Path, limit: int = -1) -> Iterator[str]:
    """A line longer than `limit` characters comes in pieces."""
    opener = gzip.open if path.suffix.lower() == GZIP else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            while line := file.readline(limit):
                if "\0" in line:
                    raise InputError(f"{path} holds a NUL byte, so it is not UTF-8 text. Save it as UTF-8.")
                yield line
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel, 'CSV UTF-8').") from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file: {error}.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def begins_as_text(path: Path) -> bool:
    try:
        return bool(list(islice(read_lines(path, 1000), 20)))
    except InputError:
        return False


def files_in(folder: Path, suffixes: Container[str] | None = None) -> list[Path]:
    """At any depth and in order, without hidden ones."""
    found = _files_below(folder, frozenset())
    return sorted(file for file in found if suffixes is None or ending(file) in suffixes)


def _files_below(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    """`rglob` leaves out linked folders, and Kubernetes mounts each folder of a ConfigMap as a link."""
    if (real := folder.resolve()) in above:
        return
    try:
        entries = [each for each in folder.iterdir() if not each.name.startswith(".")]
    except PermissionError:  # such as a volume's lost+found
        log.warning("A folder that cannot be read was left out", folder=str(folder))
        return
    for entry in entries:
        if entry.is_dir():
            yield from _files_below(entry, above | {real})
        elif entry.is_file():
            yield entry


def read_documents(folder: Path) -> Iterator[str]:
    """Each text file is one text. Empty ones are skipped."""
    if not (found := files_in(folder, TEXT_SUFFIXES)):
        raise InputError(f"{folder} holds no file that ends in {' or '.join(TEXT_SUFFIXES)}.")
    return (text for file in found if (text := "".join(read_lines(file)).strip()))
