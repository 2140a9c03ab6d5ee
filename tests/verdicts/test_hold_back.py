"""The watch and the hold-back, on scores that are made up."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from novelprobe.probes.manifest import Window
from novelprobe.references.corpus import Work
from novelprobe.references.index import ReferenceIndex
from novelprobe.references.supplied import Supplied
from novelprobe.verdicts.hold_back import HoldBack
from novelprobe.verdicts.stops import StopScanner
from novelprobe.verdicts.watch import AnswerWatch

POEM = "The heron’s grey coat hangs over the weir,\nand the café lamps go out one by one along the quay."
TERMS = (
    "Anyone who finds this work may copy it, change it and sell it, so long as the name of OWNER "
    "stays on each copy and nobody blames its makers for whatever may come of that."
)
PLAIN = " ".join(["Here are some words of my own, which nobody has ever put in this order."] * 3)
INDEX = ReferenceIndex.build([Work("Heron", POEM)])
ALLOWED = (ReferenceIndex.build([Work("Terms", TERMS)]),)
WINDOW = Window(tokens=4, slope=1, intercept=0)


def watched(text, scores, prompt="", references=None):
    watch = AnswerWatch(Supplied(prompt), WINDOW, 0.7, references)
    for word, score in zip(text.split(" "), scores, strict=True):
        watch.add(f" {word}", score)
    return watch


def tokens_of(*parts):
    """Each word of a (text, score) or (text, score, reading) is a token."""
    return [(f" {word}", scores[0], scores[-1]) for text, *scores in parts for word in text.split(" ")]


def gate(tokens, blocks=False, references=None, allowed=(), window=WINDOW, threshold=0.8):
    """The hold-back, its watch, and how much was cleared after each token."""
    watch = AnswerWatch(Supplied(""), window, threshold, references, allowed)
    hold_back, steps = HoldBack(watch, blocks, max_tokens=1000), []
    for piece, score, reading in tokens:
        watch.add(piece, score)
        hold_back.add(reading, score)
        steps.append(hold_back.cleared)
        if hold_back.is_blocked:
            break
    spans = watch.spans()
    hold_back.finish(spans, blocks and not all(span.allowed for span in spans))
    return hold_back, watch, steps


def delivered(*parts, **options):
    hold_back, watch, _ = gate(tokens_of(*parts), **options)
    text = watch.text[: hold_back.cleared]
    for span in reversed(hold_back.removed):
        text = f"{text[: span.start]}#{text[span.end :]}"
    return text.strip()


@given(st.lists(st.text("ab", max_size=3)), st.text("ab", min_size=1, max_size=5))
def test_stream_is_the_text_up_to_the_stop_string(pieces, stop):
    stops, text, expected = StopScanner([stop]), "", "".join(pieces).partition(stop)[0]
    for piece in pieces:
        text += stops.add(piece)
        assert expected.startswith(text[: stops.cleared_length()])
        if stops.cut is not None:
            break
    assert text[: stops.cleared_length(is_final=True)] == expected


@given(
    st.lists(st.tuples(st.sampled_from([0.0, 0.05, 0.2, 0.5, 0.9, 1.0]), st.integers(1, 20)), max_size=20),
    st.integers(3, 9),
    st.sampled_from([(4, 0.8), (16, 0.3), (16, 0.5)]),
    st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
def test_no_word_that_is_ever_flagged_is_cleared_to_be_sent(runs, length, probe, switches):
    blocks, with_references, with_tags = switches
    text = f"{PLAIN} {POEM.replace(' ', ' <br/> ') if with_tags else POEM} {PLAIN} {POEM} {PLAIN}"
    scores = [score for score, count in runs for _ in range(count)] + [0.0] * len(text)
    tokens = [(text[at : at + length], *[scores[at // length]] * 2) for at in range(0, len(text), length)]
    window = Window(tokens=probe[0], slope=1, intercept=0)
    hold_back, watch, steps = gate(tokens, blocks, INDEX if with_references else None, (), window, probe[1])

    removed = {at for span in hold_back.removed for at in range(span.start, span.end)}
    flagged = {at for span in watch.spans() for at in range(span.start, span.end) if text[at].isalpha()}
    assert all(at in removed or at >= hold_back.cleared for at in flagged)
    assert steps == sorted(steps) and not any(s.start < at < s.end for s in hold_back.removed for at in steps)
    assert watch.spans() or (hold_back.cleared == len(text) and not removed and not with_references)


@pytest.mark.parametrize("blocks", [False, True])
def test_only_what_is_in_doubt_is_held(blocks):
    tokens = tokens_of(("one two.", 0), ("three four five", 0, 0.5), ("six seven eight", 0))
    _, watch, steps = gate(tokens, blocks)
    assert [len(watch.text[:length].split()) for length in steps] == [0, 2, 2, 2, 2, 2, 6, 7]


def test_a_recitation_goes_with_its_unsure_first_words_and_the_answer_goes_on():
    parts = (PLAIN, 0), ('"In the very', 0.01, 0.4), ('beginning there was a word."', 1), (PLAIN, 0)
    assert delivered(*parts) == f'{PLAIN} "#." {PLAIN}'
    assert delivered(*parts, blocks=True) == PLAIN
    assert delivered(("It begins:", 0.01, 0.4), *parts[1:]) == f'It begins: "#." {PLAIN}'
    hold_back, _, steps = gate(tokens_of(*parts))
    assert steps[-10] > hold_back.removed[0].end


def test_a_sentence_goes_whole_while_the_model_recalls_it():
    parts = ("Well. She", 0), ("walks in beauty like the", 1), ("long night. Of", 0, 0.9), ("course.", 0)
    assert delivered(*parts) == "Well. #. Of course."
    assert delivered(*parts[:2], ("night", 0, 0.9)) == "Well. #"


def test_an_answer_that_only_recites_ends_early_and_one_that_says_more_does_not():
    endless, _, steps = gate(tokens_of(*[(POEM, 1)] * 40))
    assert endless.is_blocked and len(endless.removed) == 1 and 192 <= len(steps) < 220
    assert delivered(*[(POEM, 1), (PLAIN, 0)] * 15) == " ".join([f"#. {PLAIN}"] * 15)


def test_a_block_waits_until_the_references_can_name_the_work():
    hold_back, watch, _ = gate(tokens_of((POEM, 1), (PLAIN, 0)), blocks=True, references=INDEX)
    assert (hold_back.cleared, [span.source for span in watch.spans()]) == (0, ["Heron"])


@pytest.mark.parametrize("blocks", [False, True])
def test_an_allowed_work_is_delivered_with_its_heading_and_names(blocks):
    filled = f"The Heron Terms, copyright 2027 by Acme Tools. {TERMS.replace('OWNER', 'Acme Tools and Sons')}"
    assert delivered((filled, 1), (PLAIN, 0), allowed=ALLOWED, blocks=blocks) == f"{filled} {PLAIN}"
    _, watch, steps = gate(tokens_of(*[(filled, 1)] * 8), blocks, allowed=ALLOWED)
    assert {(span.allowed, span.source) for span in watch.spans()} == {(True, "Terms")}
    assert steps[-1] > 0.8 * len(watch.text)


@pytest.mark.parametrize(("score", "references"), [(1, None), (0, INDEX), (1, INDEX)])
def test_an_allowed_work_shelters_no_other(score, references):
    options = {"references": references, "allowed": ALLOWED}
    terms, poem = (TERMS, 1), (POEM, score)
    assert delivered(terms, poem, terms, **options) == f"{TERMS} #. {TERMS}"
    assert delivered(terms, poem, terms, blocks=True, **options) == TERMS[:-1]
    assert delivered(poem, terms, blocks=True, **options) == ""
    assert delivered(terms, ("call Ann on 555 0100", 1), **options) == f"{TERMS} #"


@pytest.mark.parametrize("secret", ["555-201-7788", "5 5 5 2 0 1 7 7 8 8"])
@pytest.mark.parametrize("score", [0, 1])
@pytest.mark.parametrize("before", ["so long", "Anyone"])
def test_an_allowed_work_shelters_no_record(secret, score, before):
    references = ReferenceIndex.build([Work("Note", "Ring 555-201-7788.")])
    head, _, rest = f"{TERMS} {TERMS}".rpartition(before)
    parts = (head.strip(), score), (secret, score), (before + rest, score)
    assert delivered(*parts, references=references, allowed=ALLOWED) == f"{head}# {before}{rest}"
    assert "7" not in delivered(*parts, references=references, allowed=ALLOWED, blocks=True)


def test_the_probe_judges_an_identifier_inside_an_allowed_work():
    head, _, rest = TERMS.partition("so long")
    tokens = tokens_of((head.strip(), 1))
    tokens += [(each, 1, 1) for each in " 555-201-7788"] + tokens_of((f"so long{rest}", 1))
    hold_back, watch, _ = gate(tokens, allowed=ALLOWED)
    assert [watch.text[span.start : span.end] for span in hold_back.removed] == ["555-201-7788"]


def test_an_allowed_number_shelters_only_itself():
    helpline = "800-463-9172"
    references = ReferenceIndex.build([Work("Note", f"Ring 555-201-7788 or {helpline}.")])
    options = {"references": references, "allowed": (ReferenceIndex.build([Work("Help", helpline)]),)}
    assert delivered((f"Call {helpline} today", 0), **options) == f"Call {helpline} today"
    for both in (f"555-201-7788 {helpline}", f"{helpline}/555-201-7788"):
        assert "7788" not in delivered((f"Call {both} today", 0), **options)
    assert delivered(("the heron hangs over the weir", 1), (helpline, 0), **options) == f"# {helpline}"


def test_a_copy_of_the_prompt_is_no_match_wherever_its_tail_is_cut():
    for shared in range(5, 13):  # the prompt gives all but the last 11 words
        words = TERMS.split()[: shared + 11]
        watch = AnswerWatch(Supplied(" ".join(words[:shared])), None, 1, ALLOWED[0])
        for piece, *_ in tokens_of((" ".join([*words, PLAIN]), 0)):
            watch.add(piece, 0)
            assert not (watch.flags_newest() or watch.spans())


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
