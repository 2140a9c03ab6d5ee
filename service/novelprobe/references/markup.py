"""Takes tags and escapes out of a text, and remembers where each character came from."""

import html
import re
from bisect import bisect_right
from collections.abc import Callable
from operator import itemgetter

# A long attribute may be the text itself, so a tag that has one is left in place.
_TAG = r"""</?[a-zA-Z][\w:-]{0,30}(?:\s{1,9}[\w:-]{1,30}=(?:\\?"[^"<>]{0,40}"|'[^'<>]{0,40}'|[\w#]{1,40})){0,6}\s?/?>"""  # noqa: E501
MARKUP = re.compile(
    r"(?=[<\\&%\u00ad\u200b-\u200d\u2060\ufeff])"  # lets the search skip ordinary text quickly
    rf"(?:(?P<tags>(?:{_TAG})+)|\\{{1,4}}(?P<escape>[nrt\"'/]|u[0-9a-fA-F]{{4}})|(?P<entity>&#?\w{{1,8}};)"
    r"|(?P<space>%20|%0[aA])|[\u00ad\u200b-\u200d\u2060\ufeff])"
)
INLINE_TAG = re.compile(r"</?(?:a|b|i|u|s|em|strong|span|mark|font|small)\b[^>]*>", re.IGNORECASE)
UNFINISHED = re.compile(r"""(?:</?(?:[a-zA-Z][^<>]*)?|\\+(?:u[0-9a-fA-F]{0,3})?|&#?\w{0,8}|%[02]?)\Z""")
LONGEST_MARKUP = 512
ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


class Rewritten:
    """A text in which each match of a pattern was replaced."""

    def __init__(self, original: str, pattern: re.Pattern[str], replace: Callable[[re.Match[str]], str]):
        self._edits: list[tuple[int, int, int, int]] = []  # its start and end here, then in the original
        growth = 0

        def record(match: re.Match[str]) -> str:
            nonlocal growth
            new, start = replace(match), match.start() + growth
            self._edits.append((start, start + len(new), *match.span()))
            growth += len(new) - len(match[0])
            return new

        self.text = pattern.sub(record, original)

    @property
    def changed(self) -> list[int]:
        """Where each replacement starts in the original."""
        return [old_start for _, _, old_start, _ in self._edits]

    def locate(self, start: int, end: int) -> tuple[int, int]:
        """Where a stretch of one or more characters lies in the original."""
        return (self._origin(start)[0], self._origin(end - 1)[1]) if self._edits else (start, end)

    def _origin(self, position: int) -> tuple[int, int]:
        if edits_before := bisect_right(self._edits, position, key=itemgetter(0)):
            _, end, old_start, old_end = self._edits[edits_before - 1]
            if position < end:
                return old_start, old_end
            position += old_end - end
        return position, position + 1


def strip_markup(text: str) -> Rewritten:
    return Rewritten(text, MARKUP, _meaning)


def without_unfinished_markup(text: str) -> str:
    """Leaves out a tag or an escape that the end of a growing text cuts short."""
    unfinished = UNFINISHED.search(text, max(len(text) - LONGEST_MARKUP, 0))
    return text[: unfinished.start()] if unfinished else text


def _meaning(markup: re.Match[str]) -> str:
    if tags := markup["tags"]:
        return "" if INLINE_TAG.fullmatch(tags) else " "
    if escape := markup["escape"]:
        if len(escape) == 1:
            return ESCAPES.get(escape, escape)
        # Half of a surrogate pair is no text, and a whole pair is rarely a letter.
        return " " if 0xD800 <= (code := int(escape[1:], 16)) <= 0xDFFF else chr(code)
    return html.unescape(markup["entity"]) if markup["entity"] else " " * bool(markup["space"])
