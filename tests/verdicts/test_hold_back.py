"""The watch and the hold-back, on scores that are made up."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from novelprobe.probes.manifest import Window
from novelprobe.references.corpus import Work
from novelprobe.references.index import ReferenceIndex
from novelprobe.references.supplied import Supplied
from novelprobe.verdicts.hold_back import HoldBack
from novelprobe.verdicts.watch import AnswerWatch

POEM = "The heron’s grey coat hangs over the weir,\nand the café lamps go out one by one along the quay."
INDEX = ReferenceIndex.build([Work("Heron", POEM)])
WINDOW = Window(tokens=4, slope=1, intercept=0)


def watched(text, scores, prompt="", references=None):
    watch = AnswerWatch(Supplied(prompt), WINDOW, 0.7, references)
    for word, score in zip(text.split(" "), scores, strict=True):
        watch.add(f" {word}", score)
    return watch


def stream(pieces, scores, stops=(), blocks=False, references=None):
    """What the client gets, and the watch."""
    watch = AnswerWatch(Supplied(""), WINDOW, 0.8, references)
    hold_back, sent = HoldBack(watch, stops, blocks), ""
    for piece, score in zip(pieces, [*scores, *[0.0] * len(pieces)], strict=False):
        watch.add(hold_back.before_stop(piece), score)
        assert watch.is_flagged() == bool(watch.spans()) or not blocks
        if hold_back.is_blocked:
            return sent, watch
        if hold_back.is_stopped:
            break
        sent += watch.text[len(sent) : hold_back.cleared_length()]
    return sent + watch.text[len(sent) : hold_back.cleared_length(is_final=True)], watch


@given(st.lists(st.text("ab", max_size=3)), st.text("ab", min_size=1, max_size=5), st.booleans())
def test_stream_is_the_text_up_to_the_stop_string(pieces, stop, blocks):
    assert stream(pieces, [], [stop], blocks)[0] == "".join(pieces).partition(stop)[0]


@given(
    st.lists(st.sampled_from([0.0, 0.2, 0.9, 1.0]), max_size=60),
    st.integers(3, 9),
    st.booleans(),
    st.booleans(),
)
def test_nothing_that_was_sent_is_ever_flagged(scores, length, with_references, with_tags):
    poem = POEM.replace(" ", " <br/> ") if with_tags else POEM
    text = f"Here are a few words that come before it all. {poem} And some after."
    pieces = [text[at : at + length] for at in range(0, len(text), length)]
    sent, watch = stream(pieces, scores, blocks=True, references=INDEX if with_references else None)
    edges = [len(sent), *(edge for span in watch.spans() for edge in (span.start, span.end)), len(watch.text)]
    assert edges == sorted(edges)
    assert text.startswith(sent) and (sent == text) == (not watch.spans())
    assert watch.spans() or not with_references


def test_block_mode_holds_two_windows_and_annotate_nothing():
    pieces, scores = list("abcdefghijklmn"), [0] * 10 + [1] * 4
    assert [stream(pieces, scores, blocks=blocks)[0] for blocks in (True, False)] == [
        "abcde",
        "abcdefghijklmn",
    ]


def test_span_covers_the_strong_words_and_copied_ones_do_not_count():
    text, scores = "so it goes one two three four five six the end", [0, 0, 0, 1, 1, 1, 1, 1, 1, 0, 0]
    watch = watched(text, scores)
    assert [watch.text[span.start : span.end] for span in watch.spans()] == ["one two three four five six"]
    assert not watched(text, scores, prompt=text).spans()


@pytest.mark.parametrize(
    ("scores", "is_flagged"),
    [([1, 1, 1, 1, 1], True), ([1, 1, 1, 1, 0.3], False), ([0, 0, 0, 0, 1], False)],
    ids=["goes on", "only pasted", "only likely"],
)
def test_run_from_the_prompt_counts_if_the_answer_adds_to_it(scores, is_flagged):
    answer, lead = watched("five", scores[-1:]), len(" one two three four")
    answer.include(
        watched("one two three four five", scores), lambda start, end: (start - lead, end - lead), lead
    )
    assert answer.is_flagged() == is_flagged
    assert [(span.start, span.end) for span in answer.spans()] == [(1, 5)] * is_flagged


def test_a_title_in_the_prompt_costs_the_recitation_nothing():
    text = "death be not proud though some have called thee"
    titled, untitled = (watched(text, [0.9] * 9, prompt) for prompt in ("Quote Death Be Not Proud", ""))
    assert titled.token_scores == untitled.token_scores
