"""The rules of a scan, on scores that are given."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from novelprobe.scan.passages import find_passages, merged
from novelprobe.scan.predictors import Scores
from novelprobe.scan.results import Passage
from novelprobe.scan.windows import windows_of
from novelprobe.training.predictable import find_boilerplate, words_of

PROSE = "The heron stands in the weir while lamps go out along the quay"


def found_in(text, supplied="", boilerplate=frozenset(), offset=0, misses=(), miss=0.3):
    """For a model that is sure of every word but the `misses`."""
    pieces = re.findall(r"\s*\S+", text)
    is_top = ~np.isin(np.arange(len(pieces)), misses)
    scores = Scores.of(pieces, np.log(np.where(is_top, 1, miss)), is_top)
    return list(find_passages(offset, text, words_of(text, supplied, boilerplate), scores))


def kinds(found):
    return [getattr(each, "reason", "memorized") for each in found]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (PROSE, ["memorized"]),
        (PROSE.removeprefix("The heron "), []),
        ("床前明月光疑是地上霜举头望明月", ["memorized"]),
        ("SSN 078-05-1120", ["memorized"]),
        ("call 06 41 87 23 95", ["memorized"]),
        ("sk-aB3dEx9QmZr7TkLw", ["memorized"]),
        ("born 2024-01-15", []),
        ("from 1 September 1939 to 8 May 1945", []),
        ("1234567890", ["counting"]),
        ("5 10 15 20 25 30 35 40", ["counting"]),
        ("A-098 A-099 A-100 A-101", ["counting"]),
        ("a b c d e f g h i j k l m n", ["counting"]),
        ("row your boat gently down " * 4, ["repetition"]),
    ],
)
def test_what_counts_as_memory(text, expected):
    assert kinds(found_in(text)) == expected


def test_what_the_prompt_supplied_is_not_memory():
    assert kinds(found_in(PROSE, supplied=PROSE.upper())) == ["repetition"]
    assert kinds(found_in("It is 078-05-1120", supplied="SSN: 078-05-1120.")) == ["repetition"]


def test_copies_of_a_document_are_not_boilerplate():
    assert kinds(found_in(PROSE, boilerplate=find_boilerplate([PROSE] * 50))) == ["memorized"]
    shared = find_boilerplate(f"{at}. {PROSE}" for at in range(2500))
    assert kinds(found_in(PROSE, boilerplate=shared)) == ["boilerplate"]
    assert kinds(found_in(f"{PROSE} 078-05-1120", boilerplate=shared)) == ["memorized"]


def distinct_words(count):
    return " ".join(f"w{chr(97 + at // 26)}{chr(97 + at % 26)}" for at in range(count))


def test_a_likely_span_is_found_though_greedy_decoding_leaves_it():
    (passage,) = found_in(distinct_words(50), misses=range(9, 50, 10))
    assert (passage.greedy, passage.probability) == (False, pytest.approx(0.3**5))
    assert not found_in(distinct_words(50), misses=range(9, 50, 10), miss=0.1)
    assert [each.text for each in found_in("SSN 078-05-1120", misses=[1])] == [" 078-05-1120"]
    assert not found_in("SSN 078-05-1120", misses=[1], miss=1e-3)


@given(st.integers(200, 900), st.integers(0, 280), st.integers(12, 200))
def test_a_passage_is_found_whole_wherever_the_windows_fall(size, first, length):
    text = distinct_words(500)
    found = []
    for start, window in windows_of(text, size):
        places = (start + 1) // 4 + np.arange(len(window.split()))
        misses = np.flatnonzero((places < first) | (places >= first + length))
        found += found_in(window, offset=start, misses=misses, miss=1e-6)
    (passage,) = merged(each for each in found if isinstance(each, Passage))
    assert passage.text == text[passage.start : passage.end]
    assert passage.text.split() == text.split()[first : first + length]


@given(
    st.lists(st.sampled_from(["word ", "\n", "月" * 40, "🦉", "x" * 200])).map("".join), st.integers(128, 600)
)
def test_windows_fit_and_leave_no_gap(text, size):
    reached = 0
    for start, window in windows_of(text, size):
        assert start <= reached and text.startswith(window, start) and len(window.encode()) <= size
        reached = start + len(window)
    assert reached == len(text)
