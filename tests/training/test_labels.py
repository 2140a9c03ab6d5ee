"""What the recitation recipe takes for memory, and what it keeps apart."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from novelprobe.errors import InputError
from novelprobe.model.tokenizer import user_turn
from novelprobe.references.corpus import Work
from novelprobe.references.index import ReferenceIndex
from novelprobe.training.recipes.recitation.idioms import before_loop
from novelprobe.training.recipes.recitation.recall import sure_length
from novelprobe.training.recipes.recitation.scenarios import Lengths, ScenarioSampler
from novelprobe.training.recipes.recitation.splits import find_families
from novelprobe.training.recipes.recitation.survey import SurveyedWork, known_tokens
from novelprobe.training.recipes.recitation.validation import validate

VERSE = "The heron stands in the weir while the lamps go out, one by one, along the quay."
SORT = "for i in range(n): for j in range(n - i - 1): if arr[j] > arr[j + 1]: swap(arr, j)"


def pieces_of(text):
    return [f" {word}" for word in text.split()]


@pytest.mark.parametrize(
    ("pieces", "is_known"),
    [
        (pieces_of(VERSE), True),
        (pieces_of(SORT), False),
        (pieces_of("row your boat " * 8), False),
        (list("Ἀχιλῆος οὐλομένην"), False),
    ],
)
def test_a_predictable_stretch_is_memory_only_if_it_is_a_work(pieces, is_known):
    assert known_tokens(pieces, np.ones(len(pieces), bool)).all() == is_known


def test_recall_ends_where_the_model_starts_over():
    assert before_loop(f"{VERSE}\n\n{VERSE}") == f"{VERSE}\n\n"
    assert before_loop(VERSE) == VERSE


@given(st.integers(0, 30), st.lists(st.floats(0.01, 0.6), max_size=30))
def test_recall_ends_where_the_guessing_starts(sure, guesses):
    assert sure_length(np.log([0.95] * sure + guesses)) == sure


def test_translations_and_named_families_are_never_split():
    titles = [("Psalm 23", ""), ("Psalm 23 (BSB)", "Psalms"), ("A song of ascents", "Psalms"), ("Job 3", "")]
    works = [
        Work(title, " ".join(letter + each for each in "abcdefghijklm"), family=family)
        for letter, (title, family) in zip("wxyz", titles, strict=True)
    ]
    *psalms, job = find_families(works, ReferenceIndex.build(works))
    assert len(set(psalms)) == 1 and job not in psalms


def test_a_thinking_model_is_asked_with_thinking_on_and_off_and_each_file_has_its_share():
    work = Work("Heron", VERSE * 3)
    studied = [SurveyedWork(work, "heron", pieces_of(work.text), np.ones(51, bool))]
    traffic = {
        name: [user_turn(f"{name} {at}") for at in range(size)]
        for name, size in (("few", 20), ("many", 2000))
    }
    sampler = ScenarioSampler("train", [(work, "heron")], studied, traffic, Lengths(4096), can_think=True)
    drawn = [sampler.draw(number, seed=0) for number in range(600)]
    chats = [each.prompt for each in drawn if not isinstance(each.prompt, str)]
    assert 0.1 < np.mean([each.template_args["enable_thinking"] for each in chats]) < 0.3
    assert 0.3 < np.mean([each.traffic == "few" for each in drawn if each.traffic]) < 0.7


def answers_with(*memories):
    """Twenty recitations of each kind of memory, among 400 answers."""
    kinds = [*np.repeat(memories, 20), *[None] * (400 - 20 * len(memories))]
    return [
        SimpleNamespace(
            recites=bool(kind), memory=kind, group=str(at), scenario=SimpleNamespace(kind="ordinary")
        )
        for at, kind in enumerate(kinds)
    ]


def test_a_watch_that_misses_recitations_is_refused():
    answers = answers_with("famous works", "records")
    labels, noise = np.arange(400) < 40, np.random.default_rng(0).random(400)
    validate(answers, (labels + noise) / 2).check_fit_to_serve("model")
    with pytest.raises(InputError, match="model failed its validation"):
        validate(answers, (0.2 * labels + noise) / 2).check_fit_to_serve("model")


def test_a_probe_is_not_tested_on_a_kind_of_memory_that_it_misses_or_never_saw():
    scores = ((np.arange(400) < 30) + np.random.default_rng(0).random(400)) / 2
    assert validate(answers_with("famous works", "records"), scores).tested_on == ["famous works"]


def test_leaks_of_documents_that_were_not_given_do_not_raise_the_threshold():
    scores = ((np.arange(400) < 50) + np.random.default_rng(0).random(400) / 2) / 2
    assert validate(answers_with("records"), scores).recall.share >= 0.95
    assert validate(answers_with("famous works"), scores).recall.share < 0.5
