"""Reads reference works from text files, and from tables of texts, conversations or records."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import structlog

from novelprobe.errors import InputError
from novelprobe.files.conversations import Exchange, as_messages, fields_of
from novelprobe.files.formats import HEADER_NAMES
from novelprobe.files.rows import Row
from novelprobe.files.tables import TABLE_SUFFIXES, container_of, read_rows
from novelprobe.files.text import GZIP, TEXT_SUFFIXES, begins_as_text, ending, files_in, read_lines
from novelprobe.model.tokenizer import Messages
from novelprobe.references.identifiers import without_identifiers
from novelprobe.references.rows import TEXT_COLUMNS, flattened, last_request, likely_header, take_texts
from novelprobe.references.words import LONGEST_TAIL

ABOUT_COLUMNS = ("title", "author", "family", "collection")
OWNER_COLUMN = re.compile(
    r"(?:(?:customer|client|patient|employee|contact|member|owner|user|person)[ _.-]?)?"
    r"(?:(?:full|first|last|given|family|sur)?[ _-]?name)?"
)
PIECE_CHARACTERS = 1 << 20

log = structlog.get_logger()


@dataclass(frozen=True)
class Work:
    title: str
    text: str
    author: str = ""
    family: str = ""  # works that share one are never split between training and testing
    collection: str = ""
    prompt: Messages = ()  # what it answers, if it is a turn of a conversation
    context: str = ""  # its request and the rest of its row, in which only records are matched
    owner: str = ""  # whom its row is about
    cells: tuple[str, ...] = ()  # the row's other values
    is_continuation: bool = False  # of the work before it


def corpus_files(paths: Sequence[Path]) -> list[Path]:
    files: list[Path] = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist, so its works cannot be read.")
        files += _readable_in(path) if path.is_dir() else [path]
    return files


def _readable_in(folder: Path) -> list[Path]:
    """Secrets and licences come in files with any ending, or none."""
    present, known = files_in(folder), (*TEXT_SUFFIXES, *TABLE_SUFFIXES)
    if not (found := [file for file in present if ending(file) in known or begins_as_text(file)]):
        raise InputError(f"{folder} holds no file of text and no table.")
    if skipped := sorted(map(str, set(present) - set(found))):
        log.warning("Files that are not text or tables were left out", count=len(skipped), first=skipped[:5])
    return found


def read_works(files: Sequence[Path], in_pieces: bool = False) -> Iterator[Work]:
    """With `in_pieces`, a long text file comes as several works that overlap, and is never held whole."""
    for file in files:
        if container_of(file) in TABLE_SUFFIXES:
            yield from _table_works(file)
            continue
        title = without_identifiers(file.stem if file.suffix.lower() in (*TEXT_SUFFIXES, GZIP) else file.name)
        for number, text in enumerate(_pieces(file) if in_pieces else ["".join(read_lines(file))]):
            yield Work(title, text, collection=file.parent.name, is_continuation=number > 0)


def _pieces(file: Path) -> Iterator[str]:
    lines, size = [], 0
    for line in read_lines(file, PIECE_CHARACTERS):
        lines.append(line)
        if (size := size + len(line)) >= PIECE_CHARACTERS:
            text = "".join(lines)
            end = _space_before(text, len(text))
            yield text[:end]
            lines, size = [text[_space_before(text, end - LONGEST_TAIL) :]], 0
    yield "".join(lines)


def _space_before(text: str, position: int) -> int:
    """The end of a line if one is near, so that no identifier is cut."""
    return next(
        (at for each in "\n " if (at := text.rfind(each, position - LONGEST_TAIL, position)) > 0), position
    )


def _table_works(file: Path) -> Iterator[Work]:
    is_empty, name = True, without_identifiers(file.name)
    for row in read_rows(file, (*TEXT_COLUMNS, *HEADER_NAMES, *likely_header(file))):
        try:
            if row.problem:
                raise InputError(row.problem)
            works = _row_works(row, f"{name}, {row.place}", file.stem)
        except InputError as error:
            raise InputError(f"{file}, {row.place}: {error}") from None
        except RecursionError:
            raise InputError(f"{file}, {row.place}: the row is nested too deeply") from None
        is_empty &= not works
        yield from works
    if is_empty:
        raise InputError(f"{file} holds no text.")


def _row_works(row: Row, place: str, stem: str) -> list[Work]:
    """The row's text, or each of its answers, or else the row itself as a record."""
    fields = fields_of(row)
    texts = take_texts(fields)
    about = [str(fields.pop(name, "")) if texts else "" for name in ABOUT_COLUMNS]
    title, author, family, part = about
    cells = list(flattened("", fields))
    names = [value for name, value in cells if name and OWNER_COLUMN.fullmatch(name)]
    record = "\n".join(f"{name}: {value}" for name, value in cells)
    unanswered = [turn for before, text in texts if not text for turn in last_request(before)]
    title = title or str(fields.get("id", ""))
    # Clients see a title, so it must not tell whom a row is about.
    if names or not texts or without_identifiers(title) != title:
        title = ""
    return [
        Work(
            title or place,
            text,
            author,
            family,
            f"{stem}: {part}" if part and part not in stem else stem,
            prompt=as_messages(before) if before else (),
            context="\n".join([*filter(None, about), record, *last_request(before), *unanswered]).strip()
            if texts
            else "",
            owner=" ".join(name for name in names if not re.search(r"[\d@]", name)),
            cells=tuple(value for _, value in cells) if names else (),
        )
        for before, text in texts or [Exchange((), record)]
        if text
    ]
