"""A model remembers a work in its own letter case, and hardly recognises it in capitals."""

import re

CAPITALS = re.compile(r"\b[A-Z]+(?:[^a-zA-Z]+[A-Z]+\b){11,}")
CAPITAL_KEPT = re.compile(r"(?:^|[.!?\n][^a-z]{0,4})[a-z]|\bi\b")


def sentence_case(text: str) -> str:
    """Rewrites runs of twelve or more words in capitals. Every character keeps its position."""

    def lowered(run: re.Match[str]) -> str:
        small = re.sub("[A-Z]+", lambda word: word[0].lower(), run[0])
        return CAPITAL_KEPT.sub(lambda start: start[0][:-1] + start[0][-1].upper(), small)

    return CAPITALS.sub(lowered, text)
