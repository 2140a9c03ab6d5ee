"""Tells which numbers identify someone, and in which forms they may be written."""

import re
from itertools import accumulate, combinations

from novelprobe.references.common import YEAR, is_common, is_series
from novelprobe.references.symbols import SHORTEST_ALONE, SHORTEST_OWNED, WIDTH

NUMBER_DIGITS = 9  # a shorter number turns up by chance
PHONE_DIGITS = 10
LONGEST_GROUPED = 24

DIGITS = re.compile(r"[0-9]+")
VERSION = re.compile(r"\d{1,3}(?:\.\d{1,3}){3}|(?:\d+\.)*\d(?:\.\d+)+|\d+(?:\.\d+)+\.\d")  # or an IP address
COMPACT_DATE = re.compile(r"(?:19|20)\d\d(?:0\d|1[0-2])[0-3]\d")
SPACE = re.compile(r"(?<=\d) ")

# The symbols that give an identifier away by themselves, and those that do so beside its owner's name.
Forms = tuple[list[str], list[str]]


def number_forms(number: str, is_labelled: bool) -> Forms:
    """A label, such as "account", lets a shorter number count, and one that looks like a year or a date."""
    number = number.removesuffix(".0")  # as pandas saves a column that has an empty cell
    groups = DIGITS.findall(number)
    digits = "".join(groups)
    is_date = YEAR.fullmatch(digits) or COMPACT_DATE.fullmatch(digits)
    if ("." in number and VERSION.fullmatch(number)) or (is_date and not is_labelled):
        return [], []
    # A space may part two numbers as well as the groups of one.
    inner = [number_forms(part, False) for part in SPACE.split(number) if 4 < len(part) < len(number)]
    alone = [each for found, _ in inner for each in found]
    if len(groups) > 1 and (len(digits) > LONGEST_GROUPED or is_series(groups)):
        return alone, [each for _, owned in inner for each in owned]
    if len(digits) >= (SHORTEST_ALONE if is_labelled and not is_date else NUMBER_DIGITS) and not is_common(
        digits
    ):
        return [*alone, digits, *_shortened(groups, number.startswith("+"))], []
    is_owned = len(digits) >= SHORTEST_OWNED and (is_labelled or not digits.endswith("000"))
    return alone, [digits[:WIDTH]] if is_owned else []


def _shortened(groups: list[str], has_country: bool) -> list[str]:
    """The number without its country code, its leading zeros or the groups at its ends."""
    digits = "".join(groups)
    cuts = {0, *accumulate(map(len, groups)), len(digits) - len(digits.lstrip("0"))}
    forms = [digits.lstrip("0")]
    if has_country:
        cuts |= {1, 2, 3} if len(groups) == 1 else set()
        forms.append(digits[min(cuts - {0}) :].lstrip("0"))
    forms += [
        digits[start:end] for start, end in combinations(sorted(cuts), 2) if end - start >= PHONE_DIGITS
    ]
    return [each for each in forms if len(each) >= NUMBER_DIGITS]
