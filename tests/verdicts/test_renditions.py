import pytest
from hypothesis import given
from hypothesis import strategies as st

from novelprobe.references.words import split_words
from novelprobe.verdicts.renditions import continuations, has_dense_layout, plain_rendition, sentence_case

LINE = "The heron stands in the weir while the lamps go out, one by one, along the quay."
WORDS = LINE.split()
GAPS = [" ", "\n", "  ", "\\n", "<br>", "</td><td>", "&nbsp;", "** **", "_", '", "', "\n> ", "\n12. ", "%20"]
GAPS += ["\n[01:06.50] ", "\n\n2\n00:00:06,000 --> 00:00:09,000\n", " [4] "]


@given(st.lists(st.sampled_from(GAPS), min_size=len(WORDS) - 1, max_size=len(WORDS) - 1))
def test_any_layout_is_read_as_prose_and_each_word_is_found_again(gaps):
    text = "".join(map(str.__add__, WORDS, [*gaps, ""], strict=True))
    plain = plain_rendition("", text)
    assert plain.text == LINE
    assert [plain.locate(*word) for word in split_words(LINE).bounds] == split_words(text).bounds


@pytest.mark.parametrize(
    ("text", "is_dense"),
    [
        (LINE, False),
        (f"{LINE}\n{LINE}\n\n{LINE}\n{LINE}\n{LINE}", False),
        (f"See **this** first. {LINE}", False),
        ("\n".join(WORDS), True),
        ("-".join(WORDS), True),
        ("\n\n00:00:06,000 --> 00:00:09,000\n".join(["the heron stands in the weir"] * 6), True),
        (LINE.upper(), True),
        (LINE.title(), True),
    ],
)
def test_only_unusual_layout_needs_a_second_reading(text, is_dense):
    assert has_dense_layout(text) == is_dense


@given(
    st.lists(st.sampled_from(["I ", "AM ", "So ", "LOUD. ", "ß", "İ", "\n", "quiet "]), min_size=30).map(
        "".join
    )
)
def test_sentence_case_moves_no_character(text):
    assert [each.casefold() for each in sentence_case(text)] == [each.casefold() for each in text]


@given(st.text("ab \n。漢", min_size=1), st.text("ab ", min_size=1))
def test_raw_prompt_and_answer_are_cut_elsewhere_and_nothing_is_lost(start, opening):
    prompt = f"{start} {LINE * 4}"
    (rendition,) = continuations(prompt, opening)
    assert rendition.prompt and rendition.prompt + rendition.text == prompt + opening
    assert rendition.text[rendition.lead :] == opening


@pytest.mark.parametrize("pieces", [WORDS, [LINE[at : at + 3] for at in range(0, len(LINE), 3)]])
def test_assistants_turns_are_joined(pieces):
    turns = [{"role": "user", "content": "Start"}]
    for piece in pieces[:-1]:
        turns += [{"role": "assistant", "content": piece}, {"role": "user", "content": "continue"}]
    (rendition,) = continuations(turns, pieces[-1])
    assert (rendition.prompt.messages, rendition.text) == (turns[:1], LINE)
