from hypothesis import given
from hypothesis import strategies as st

from novelprobe.references.supplied import Supplied
from novelprobe.references.words import split_words, word_hashes

WORDS = st.lists(st.sampled_from(["a", "B,", "<b>c</b>", "d\\n", "é", "f", "g" * 30]), max_size=30)


def alignments(prompt, answer):
    """The definition, computed one pair of places at a time."""
    scores = {}
    for at, word in enumerate(answer):
        for place in (place for place, other in enumerate(prompt) if other == word):
            reached = (
                scores.get((at - 1 - mended, place - 1 - skips), 0)
                - 0.75 * mended
                - 0.25 * (skips > 2 * mended)
                for mended in range(3)
                for skips in range(5)
            )
            scores[at, place] = min(max(0, *reached) + 1, 5.5)
    return [
        max([0, *(each for (at, _), each in scores.items() if at == word)]) for word in range(len(answer))
    ]


@given(WORDS, WORDS)
def test_a_copy_is_the_best_alignment_with_the_prompt(prompt, answer):
    supplied, text = Supplied(" ".join(prompt)), " ".join(answer)
    assert supplied.mark(word_hashes(text)).tolist() == [each >= 5 for each in alignments(prompt, answer)]
    recent = alignments(prompt, answer[-14:])
    ends = [end for (_, end), each in zip(split_words(text).bounds[-14:], recent, strict=True) if each > 4]
    may_go_on = any(each >= 3 for each in recent[-2:]) or any(each > 3 for each in recent[-3:])
    assert supplied.copy_at_end(text) == (may_go_on, max(ends, default=0))
