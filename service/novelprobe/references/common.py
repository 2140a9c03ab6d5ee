"""Numbers and keys that anyone may write without having seen the corpus."""

import math
import re
from itertools import pairwise

YEAR = re.compile(r"(?:1[0-9]|20)[0-9]{2}")
PLACEHOLDER = re.compile(r"^\$|://|your|example|change|here$|xxx|passw|secret|token|\.[a-z_]+$", re.I)
SHARED_MAILBOX = re.compile(
    r"(?:info|support|help|sales|contact|admin|hello|no.?reply|git|test|example|someone|your.?(?:name|email))@"
    r"|(?:user\d?|name|username|email|john|jane|alice|bob|j(?:ohn|ane).?doe)@(?:example|company|domain|g?e?mail)\.",
    re.I,
)
_REPEATS = re.compile(r"(.)\1{5}|(..)\2{3}|0000$|^[01]+$")
_COUNTING = frozenset(
    text[at : at + 7]
    for order in ("01234567890123456", "abcdefghijklmnopqrstuvwxyz")
    for text in (order, order[::-1])
    for at in range(len(text) - 6)
)
_CONSTANTS = " ".join(
    (
        "314159265358979323846264338327950288419716939937510",  # pi, e, the root of 2 and the golden ratio
        "271828182845904523536028747135266249775724709369995",
        "141421356237309504880168872420969807856967187537694",
        "161803398874989484820458683436563811772030917980576",
        "299792458 9192631770 602214076 662607015 1602176634 149597870700",  # of physics
        "998244353 1103515245 2654435761 2166136261 0x9e3779b97f4a7c15 0x5f3759df",  # of programming
        "378282246310005 4012888888881881 5105105105105100",  # cards for testing
        "eyjhbgcioijiuzi1niisinr5cci6ikpxvcj9 eyjhbgcioijsuzi1niisinr5cci6ikpxvcj9",  # how a JWT begins
        "eyj0exaioijkv1qilcjhbgcioijiuzi1nij9 eyj0exaioijkv1qilcjhbgcioijsuzi1nij9",
        "aaaab3nzac1yc2eaaaadaqabaaabaq aaaab3nzac1yc2eaaaadaqabaaabgq aaaac3nzac1lzdi1nte5aaaai",  # SSH keys
        "miievqibadanbgkqhkig9w0baqefaasc miibijanbgkqhkig9w0baqefaaocaq8amiibcgkcaqea",  # and PEM keys
        "550e8400e29b41d4a716446655440000 123e4567e89b12d3a456426614174000",  # UUIDs in manuals
    )
)


def _textbook_numbers() -> frozenset[str]:
    fibonacci = [1, 1]
    while len(fibonacci) < 100:
        fibonacci.append(fibonacci[-1] + fibonacci[-2])
    powers = (base**power - less for base in range(2, 10) for power in range(129) for less in (0, 1))
    return frozenset(map(str, (*fibonacci, *powers, *map(math.factorial, range(30)))))


_TEXTBOOK = _textbook_numbers()


def is_common(symbols: str) -> bool:
    """Takes an identifier's letters and digits, in lower case."""
    return (
        symbols in _TEXTBOOK
        or symbols in _CONSTANTS
        or bool(_REPEATS.search(symbols))
        or not _COUNTING.isdisjoint([symbols[at : at + 7] for at in range(len(symbols) - 6)])
    )


def is_series(groups: list[str]) -> bool:
    """Whether these groups of digits are years, single digits or counting, and so not parts of one number."""
    if len(groups) < 2:
        return False
    if all(map(YEAR.fullmatch, groups)) or sum(map(len, groups)) < 1.5 * len(groups):
        return True
    return len(groups) > 2 and len({int(b) - int(a) for a, b in pairwise(groups)}) == 1
