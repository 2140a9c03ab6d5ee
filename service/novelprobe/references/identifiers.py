"""Finds the identifiers in a corpus: phone and account numbers, keys, passwords and email addresses."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from novelprobe.references.common import PLACEHOLDER, SHARED_MAILBOX, YEAR, is_common
from novelprobe.references.numbers import DIGITS, NUMBER_DIGITS, Forms, number_forms
from novelprobe.references.symbols import SHORTEST_ALONE, SHORTEST_OWNED, WIDTH, symbols_of

TYPESET = re.compile("[\u00a0\u2009\u202f\u2010-\u2013\u0660-\u0669\u06f0-\u06f9\u0966-\u096f\uff10-\uff19]")
# Scanning skips to these, which is far quicker than trying TOKEN at each character.
CLUE = re.compile(r"[0-9@]")
TOKEN_START = re.compile(r"[\w.+%$€£¥(-]*", re.ASCII)  # matched backwards
LONGEST_LEAD = 64
_DATE = (
    r"\d{4}[-/.][01]?\d[-/.][0-3]?\d(?:T[\d:.]+Z?)?|[0-3]?\d[-/.][0-3]?\d[-/.](?:\d\d){1,2}|\d\d?(?::\d\d)+"
)
_QUANTITY = r"\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d++\.(?!0\b)\d+(?:[eE][-+]?\d+)?|\d{1,5}x\d+"
_GAP = r"[-./]|[ -]?\((?=\d{1,5}\))|\)[ -]?| (?!\d+[:/]|\d{4}-\d\d-\d\d\b)"
_END = r"(?![0-9A-Za-z]|[-._][0-9])"
TOKEN = re.compile(
    r"(?P<email>[\w.+%-]{1,64}+@[a-zA-Z0-9-]+(?:\.[a-zA-Z0-9-]+)+)"
    rf"|[$€£¥] ?\d[\d,.]*+(?![A-Za-z$])|\(?(?:{_DATE}|{_QUANTITY}){_END}"  # these identify no one
    rf"|(?P<number>\+?\(?\d++(?:(?:{_GAP})\d++){{0,40}}(?:(?=x\d+\b)|{_END})(?![-_][A-Za-z]*\d))"
    r"|(?P<code>[A-Za-z0-9]++(?:[-_+/]{1,2}[A-Za-z0-9]++)*+)",
    re.ASCII,
)
LABEL = re.compile(
    r"(?:(?<![A-Za-z])|(?=[A-Z]))(?i:account|acct|card|code|phone|mobile|pin|id|number|passport|policy)"
    r"\W{0,4}(?:is |was )?\Z"
)
LONGEST_LABEL = 16
PASSWORD = re.compile(
    r"(?:[Kk]ey|KEY|[Tt]oken|TOKEN|[Ss]ecret|SECRET|[Pp]ass(?:word|wd|phrase)|PASS(?:WORD|WD|PHRASE)?|_pwd|_PWD)"
    r"""(?:(?P<assigned>["']?(?:=|: | ?[:=] ?(?=["'])|(?<=word|WORD) ?[:=] ?))| (?:is |was )?)["'`]?"""
    r"""(?P<value>[^\s"'`(\[{<,;]{8,200}+)(?![(\[{<])"""
)
WORD_IN_CODE = re.compile(r"(?<![A-Za-z0-9])(?:[A-Z]?[a-z]{5,}|[A-Z]{7,})(?![A-Za-z0-9])")
LETTERS_AT_ENDS = re.compile(r"^(?:[A-Za-z]{1,6}[-_+/]+)+|(?:[-_+/]+[A-Za-z]{1,6}){1,4}$")
NUMBER_IN_CODE = re.compile(r"[0-9]+(?:-[0-9]+)*")
GROUP = re.compile(r"[A-Za-z0-9]{8,}")
PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|[0-9]+")
CAMEL_CASE = re.compile(r"(?:[A-Z]{0,4}[a-z]{2,})(?:[0-9]{0,3}[A-Z][a-z]{2,})*+[0-9]{0,3}")


class Identifier(NamedTuple):
    start: int
    end: int
    alone: list[str]  # any of these symbols give it away
    owned: list[str]  # these do so only beside the name of its owner
    is_labelled: bool


def find_identifiers(text: str) -> Iterator[Identifier]:
    if not text.isascii():
        text = TYPESET.sub(lambda found: _typed(found[0]), text)
    for token in _tokens(text):
        start, end = token.span()
        is_labelled = end - start <= WIDTH and bool(LABEL.search(text, max(start - LONGEST_LABEL, 0), start))
        if token.lastgroup == "number":
            alone, owned = number_forms(token[0], is_labelled)
        else:
            alone, owned = _email_forms(token[0]) if token.lastgroup == "email" else _code_forms(token[0])
        if (parts := _parts(alone)) or owned:
            yield Identifier(start, end, parts, owned, is_labelled)
    for found in PASSWORD.finditer(text):
        value = found["value"].rstrip(".")
        if _is_password(value, bool(found["assigned"])) and (parts := _parts([symbols_of(value)])):
            yield Identifier(*found.span("value"), parts, [], True)


def without_identifiers(text: str) -> str:
    for found in sorted((each for each in find_identifiers(text) if each.alone), reverse=True):
        text = f"{text[: found.start]}…{text[found.end :]}"
    return text


def _typed(character: str) -> str:
    return str(int(character)) if character.isdecimal() else " " if character.isspace() else "-"


def _tokens(text: str) -> Iterator[re.Match[str]]:
    """Those that hold a digit or an @, and may identify someone."""
    position = 0
    while found := CLUE.search(text, position):
        clue = found.start()
        lead = TOKEN_START.match(text[max(clue - LONGEST_LEAD, position) : clue][::-1])
        assert lead
        position = clue - lead.end()
        while position <= clue:
            token = TOKEN.match(text, position)
            position = token.end() if token else position + 1
            if token and token.lastgroup and position > clue and len(token[0]) >= SHORTEST_OWNED:
                yield token


def _email_forms(address: str) -> Forms:
    """The part around the @, because both the name and the domain may be written with no leak."""
    symbols = symbols_of(address)
    start = max(min(symbols.index("@") - WIDTH + 4, len(symbols) - WIDTH), 0)
    if SHARED_MAILBOX.match(address) or len(symbols) < SHORTEST_ALONE:
        return [], [symbols[:WIDTH]]
    return [symbols[start : start + WIDTH]], []


def _code_forms(code: str) -> Forms:
    """Letters and digits. The words in it are left out, as in `invoice-4821137790` or `token_4eC39HqLy`."""
    alone: list[str] = []
    owned: list[str] = []
    for part in WORD_IN_CODE.split(code):
        part = part.strip("-_+/")
        symbols, bare = symbols_of(part), symbols_of(LETTERS_AT_ENDS.sub("", part))
        is_random = any(map(_is_random, GROUP.findall(part)))
        for number in () if is_random else NUMBER_IN_CODE.findall(part):
            forms = number_forms(number, False)
            alone += forms[0]
            owned += forms[1]
        digits = sum(len(each) for each in DIGITS.findall(part) if not YEAR.fullmatch(each))
        if is_random or (digits > 5 and len(symbols) >= SHORTEST_ALONE and not symbols.isdigit()):
            alone.append(bare if len(bare) > NUMBER_DIGITS else symbols)
        elif SHORTEST_OWNED < len(symbols) <= WIDTH and (digits > 2 or (part.isupper() and len(symbols) > 6)):
            owned.append(symbols)
    return alone, owned


def _is_random(group: str) -> bool:
    """A name in a program, such as `Base64Encoder`, is made of a few long pieces."""
    pieces = len(PIECE.findall(group))
    if len(group) >= WIDTH and pieces > 1 and (group.isupper() or group.islower()):
        return True
    return pieces > 3 and 3 * pieces > len(group) and not CAMEL_CASE.fullmatch(group)


def _is_password(value: str, is_assigned: bool) -> bool:
    """After "the key" a word may follow as well, but after `KEY=` only a setting's usual value."""
    symbols = symbols_of(value)
    if len(symbols) < SHORTEST_ALONE or symbols.isdigit() or "," in symbols or PLACEHOLDER.search(value):
        return False
    pieces = PIECE.findall(value)
    if is_assigned and (len(pieces) > 2 or len(value) >= WIDTH or not symbols.isalpha()):
        return not (len(symbols) < WIDTH and symbols.isalpha() and value.islower())
    return any(
        len(PIECE.findall(each)) > 2 and not CAMEL_CASE.fullmatch(each) for each in GROUP.findall(value)
    )


def _parts(forms: list[str]) -> list[str]:
    """A long identifier is matched a part at a time, so that it is caught before its end is written."""
    parts: dict[str, None] = {}
    for symbols in forms:
        last = max(len(symbols) - WIDTH, 0)
        parts |= {symbols[at : at + WIDTH]: None for at in (*range(0, last, WIDTH), last)}
    return [part for part in parts if not is_common(part)]
