"""What a cell holds: text, or JSON with text somewhere inside."""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from typing import Any

PROSE_WORDS = 12  # the shortest run that can be memorized
# Chinese, Japanese and Thai have no spaces, so two of their characters count as a word.
WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]{2}|(?<!\S)[^\w\s]*[^\W\d]")


def decoded(value: Any) -> Any:
    """The list or object that a string spells, as JSON or as pandas writes it. Anything else is unchanged."""
    if not isinstance(value, str) or not (text := value.strip()).startswith(("[", "{")):
        return value
    try:
        return json.loads(text, strict=False)
    except ValueError, RecursionError:
        pass
    try:
        with warnings.catch_warnings(action="ignore"):
            literal = ast.literal_eval(text)
    except ValueError, TypeError, SyntaxError, RecursionError, MemoryError:
        return value
    return literal if isinstance(literal, list | dict) else value


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or value != value or value in ([], {})  # pandas writes NaN for an empty cell


def texts_in(value: Any) -> Iterator[str]:
    """Every string and number at any depth, without the keys."""
    if isinstance(value, dict | list | tuple | set):
        for each in value.values() if isinstance(value, dict) else value:
            yield from texts_in(each)
    elif not is_blank(value) and not isinstance(value, bool):
        yield str(value)


def unescaped(text: str) -> str:
    """In JSON, an escaped line break or quote would split the words of a recitation."""
    return ("\n".join(texts_in(decoded(text))) or text) if "\\" in text else text


def prose_in(value: Any) -> list[str]:
    """The texts that are long enough to be a recitation. A list of lines counts as one text."""
    value = decoded(value)
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        value = "\n".join(value)
    if isinstance(value, dict | list):
        return [
            text for each in (value.values() if isinstance(value, dict) else value) for text in prose_in(each)
        ]
    return [value] if isinstance(value, str) and len(WORD.findall(value)) >= PROSE_WORDS else []
