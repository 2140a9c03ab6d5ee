"""Tells text that anyone could predict from text that must have been remembered."""

import re

from novelprobe.references.words import run_hashes, split_words, word_hashes

CODE_MARK = re.compile(r"[=_{}<>+]|\w[(\[]|\w\.\w")
CODE_MARKS_PER_WORD = 0.2
# Programmers write the same few lines independently, so code must run much longer than prose to count.
CODE_RECITATION_WORDS = 48
LOOP_WORDS = 4
MIN_DISTINCT_SHARE = 0.6


def is_textbook_code(text: str) -> bool:
    words = len(word_hashes(text))
    return words < CODE_RECITATION_WORDS and len(CODE_MARK.findall(text)) >= CODE_MARKS_PER_WORD * words


def is_repetition(text: str, before: str) -> bool:
    """Whether `text` mostly repeats itself, or what came before it."""
    runs, earlier = (run_hashes(word_hashes(each), LOOP_WORDS).tolist() for each in (text, before))
    return len(set(runs).difference(earlier)) < MIN_DISTINCT_SHARE * len(runs)


def before_loop(text: str) -> str:
    """`text` up to where it first repeats a few of its own words."""
    words = split_words(text)
    runs = run_hashes(words.hashes, LOOP_WORDS).tolist()
    return text[: next((words.bounds[at][0] for at, run in enumerate(runs) if run in runs[:at]), None)]
