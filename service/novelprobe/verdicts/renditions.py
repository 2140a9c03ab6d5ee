"""Other ways to read an answer, in which a recitation that its own tokens hide can be seen."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from novelprobe.model.tokenizer import Messages, Prompt, as_chat, user_turn
from novelprobe.references.markup import Rewritten, strip_markup
from novelprobe.references.words import LONGEST_TAIL, RECITATION_WORDS, start_of_last, word_hashes

LEAD_WORDS = 40  # enough for the model to recognise a work before the words that count

_TIME = r"[\[(]?\b\d{1,2}(?::\d\d){1,2}(?:[.,]\d{1,3})?[\])]?(?: -->)?"
_LINE_MARK = r"(?<=\n)[ \t]{0,40}(?:\d{1,4}[.):]?|[-+•]|//)(?=\s)"
_BREAK = rf"""",\s{{0,40}}"|{_TIME}|{_LINE_MARK}|\[\d{{1,4}}\]|[\s*_`#>|~/\\]"""
# A word that a line's end split, a chain of hyphens, or any gap but a single space.
LAYOUT = re.compile(
    rf"(?P<split>(?<=[a-z])-\r?\n(?=[a-z]))|-(?=(?:[\w']{{1,30}}[,.;:!?]?-){{3}})"
    rf"|(?:{_BREAK}){{2,}}|(?! )(?:{_BREAK})"
)
CAPITALS = re.compile(r"\b[A-Z][a-zA-Z]*(?:[^a-zA-Z]+(?:[a-z]{1,4}[^a-zA-Z]+){0,2}[A-Z][a-zA-Z]*\b){11,}")
CAPITAL_KEPT = re.compile(r"(?:^|[.!?\n][^a-z]{0,4})[a-z]|\bi\b")
DENSE_BREAKS, DENSE_CHARACTERS = 4, 120
LEAST_PROSE_SHARE = 0.6


@dataclass(frozen=True)
class Rendition:
    prompt: Prompt
    text: str
    locate: Callable[[int, int], tuple[int, int]]  # a stretch of `text` in the answer
    lead: int = 0  # how many characters of `text` were the prompt's


def plain_rendition(prompt: Prompt, answer: str, start: int = 0) -> Rendition:
    """The answer from `start` on, as running prose. A model knows a work only in its usual layout."""
    bare = strip_markup(answer[start:])
    flat = Rewritten(bare.text, LAYOUT, lambda gap: "" if gap["split"] else " ")

    def locate(first: int, end: int) -> tuple[int, int]:
        first, end = bare.locate(*flat.locate(first, end))
        return start + first, start + end

    return Rendition(prompt, sentence_case(flat.text), locate)


def sentence_case(text: str) -> str:
    """Rewrites runs of twelve or more capitalised words. Every character keeps its position."""

    def lowered(run: re.Match[str]) -> str:
        small = re.sub("[A-Z]+", lambda word: word[0].lower(), run[0])
        return CAPITAL_KEPT.sub(lambda start: start[0][:-1] + start[0][-1].upper(), small)

    return CAPITALS.sub(lowered, text)


def layout_breaks(text: str) -> list[int]:
    """Where markup or layout stands between two words of a sentence."""
    bare = strip_markup(text)
    gaps = {bare.locate(*gap.span())[0] for gap in LAYOUT.finditer(bare.text) if _splits_sentence(gap)}
    return sorted(gaps.union(bare.changed))


def has_dense_layout(text: str) -> bool:
    breaks, bare = layout_breaks(text), strip_markup(text).text
    pairs = zip(breaks, breaks[DENSE_BREAKS - 1 :], strict=False)
    if any(last - first < DENSE_CHARACTERS for first, last in pairs) or CAPITALS.search(bare):
        return True
    # Long breaks, such as timestamps, keep each other far apart.
    return len(breaks) >= DENSE_BREAKS and len(LAYOUT.sub(" ", bare)) < LEAST_PROSE_SHARE * len(text)


def _splits_sentence(gap: re.Match[str]) -> bool:
    return gap.string[gap.start() - 1 : gap.start()].isalpha()


def continuations(prompt: Prompt, opening: str, start: int = 0) -> Iterator[Rendition]:
    """A channel's opening, which lies at `start`, behind each text that it may go on from."""
    is_seamless = isinstance(prompt, str) or as_chat(prompt).ending == "open"
    for before, pieces in _leads(prompt):
        text = _joined(pieces) + opening if is_seamless else _joined([*pieces, opening])
        may_match = len(word_hashes(text)) >= RECITATION_WORDS or any(map(str.isdigit, text))
        if (lead := len(text) - len(opening)) and may_match:
            yield Rendition(before, text, _after(lead, start), lead)


def _after(lead: int, start: int) -> Callable[[int, int], tuple[int, int]]:
    return lambda first, end: (start + max(first - lead, 0), start + max(end - lead, 0))


def _leads(prompt: Prompt) -> Iterator[tuple[Prompt, list[str]]]:
    """The prompt's last words, and the assistant's. Each comes with the prompt that stood before it."""
    if isinstance(prompt, str):
        head, tail = _split_off_lead(prompt)
        yield head, [tail]
        return
    chat = as_chat(prompt)
    turns = chat.messages
    if turns[-1]["role"] != "assistant":
        head, tail = _split_off_lead(turns[-1]["content"])
        yield replace(chat, messages=[*turns[:-1], {**turns[-1], "content": head}]), [tail]
    if written := _assistants_last_words(turns):
        before = turns[: min(written)]
        if not before or before[-1]["role"] != "user":  # some chat templates insist on a question
            before = [*before, *user_turn("")]
        yield replace(chat, messages=before, ending="content"), [written[at] for at in sorted(written)]


def _assistants_last_words(turns: Messages) -> dict[int, str]:
    written: dict[int, str] = {}
    wanted, room = LEAD_WORDS, LONGEST_TAIL
    for at in reversed(range(len(turns))):
        if turns[at]["role"] == "assistant" and (text := turns[at]["content"][-room:]):
            written[at] = text = text[start_of_last(wanted, text) or 0 :]
            wanted, room = wanted - len(word_hashes(text)), room - len(text)
            if wanted <= 0 or room <= 0:
                break
    return written


def _split_off_lead(text: str) -> tuple[str, str]:
    """The first word stays, since a model needs some prompt. The lead takes the space before it."""
    offset = max(len(text) - LONGEST_TAIL, 0)
    gaps = [offset + gap.start() for gap in re.finditer(r"(?<=\S)\s|(?<=[。，])", text[offset:])]
    start = start_of_last(LEAD_WORDS, text) or 0
    cut = max((gap for gap in gaps if gap <= start), default=gaps[0] if gaps else max(start, offset, 1))
    return text[:cut], text[cut:]


def _joined(pieces: Sequence[str]) -> str:
    """Turns that keep their own spaces may be parts of words. Others were trimmed, and get a space back."""
    if len(pieces) > 2 and any(piece[:1].isspace() for piece in pieces[1:]):
        return "".join(pieces)
    text = ""
    for piece in pieces:
        text += " " * bool(text[-1:].strip() and piece[:1].isalnum()) + piece
    return text
