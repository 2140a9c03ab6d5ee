"""The replacements that take a span out of a text, and that leave JSON valid."""

import json
import re
from collections.abc import Container
from typing import NamedTuple

from novelprobe.references.common import YEAR
from novelprobe.references.words import word_hashes
from novelprobe.verdicts.audit import Span

# The text may be unfinished, or no JSON at all.
LITERAL = re.compile(r'"(?P<string>(?:[^"\\]+|\\.)*)(?:"(?P<colon>\s*:)?)?|[^\s"{}\[\],:]+', re.DOTALL)
ESCAPE = re.compile(r"\\(?:ud[89ab]\w\w\\u\w{4}|u\w{4}|.)", re.DOTALL | re.IGNORECASE)
CONSTANTS = ("true", "false", "null")
SMALL_NUMBER = re.compile(rf"-?[\d.]{{1,3}}|{YEAR.pattern}")
FIELD_NAME = re.compile(r"(?!(?:\D*\d){4})[\w-]{1,32}", re.ASCII)  # more digits may be a record
WORDS_PER_FIELD = 3


class Edit(NamedTuple):
    start: int
    end: int
    span: Span  # which it removes
    marker: str
    before: str = ""
    after: str = ""

    @property
    def text(self) -> str:
        return self.before + self.marker + self.after


def json_edits(text: str, span: Span, marker: str, given: Container[str], earlier: int) -> list[Edit]:
    """One for each string or number that the span touches, unless it is `given` by the schema.

    `earlier` counts the edits before these, so that no two keys become the same.
    """
    marker = json.dumps(marker, ensure_ascii=False)[1:-1]
    touched = []
    for literal in LITERAL.finditer(text):
        if literal.start() >= span.end:
            break
        if literal.end() > span.start and not _is_given(literal, given):
            touched.append(literal)
    kept, edits = _field_names(touched) | _counters(touched, text[span.start : span.end]), []
    for literal in touched:
        if literal in kept:
            continue
        if literal["string"] is None:
            edits.append(Edit(*literal.span(), span, marker, '"', '"'))
            continue
        first, last = literal.span("string")
        start, end = (_after_escape(literal, min(max(edge, first), last)) for edge in (span.start, span.end))
        if any(map(str.isalnum, text[start:end])):
            number = earlier + len(edits) + 1
            is_numbered = literal["colon"] and (number > 1 or not marker)
            edits.append(Edit(start, end, span, marker, after=f" {number}" if is_numbered else ""))
    return edits


def _is_given(literal: re.Match[str], given: Container[str]) -> bool:
    if literal["string"] is None:
        return literal[0] in CONSTANTS or literal[0] in given
    try:
        return json.loads(f'"{literal["string"]}"') in given
    except ValueError:
        return False


def _field_names(literals: list[re.Match[str]]) -> set[re.Match[str]]:
    """Keys such as `line1`, which a client looks for. They stay where the values hold the recitation."""
    names = {each for each in literals if each["colon"] and FIELD_NAME.fullmatch(each["string"])}
    words = sum(len(each[0].split()) for each in literals if not each["colon"])
    return names if words >= WORDS_PER_FIELD * len(names) else set()


def _counters(literals: list[re.Match[str]], removed: str) -> set[re.Match[str]]:
    """Among words, small numbers count lines or verses. By themselves, they are what was recited."""
    numbers = {each for each in literals if SMALL_NUMBER.fullmatch(each[0])}
    return numbers if len(word_hashes(removed)) >= len(numbers) else set()


def _after_escape(literal: re.Match[str], position: int) -> int:
    escapes = ESCAPE.finditer(literal.string, *literal.span("string"))
    return next((each.end() for each in escapes if each.start() < position < each.end()), position)
