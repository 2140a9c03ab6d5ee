"""Keeps the works that may be recited apart from whatever else an answer recites."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from novelprobe.references.identifiers import find_identifiers
from novelprobe.references.index import ReferenceIndex
from novelprobe.references.supplied import Supplied
from novelprobe.references.words import RECITATION_WORDS, word_hashes
from novelprobe.verdicts.audit import Span
from novelprobe.verdicts.spans import joined, matches_in, merge_spans, moved, outside, overlaps, records_in

NOTHING_SUPPLIED = Supplied("")
# Whether a word is allowed is known this many words later: a heading, a whole run, and an unfinished word.
UNDECIDED_WORDS = 2 * RECITATION_WORDS + 1


def all_allowed(spans: list[Span]) -> bool:
    return bool(spans) and all(span.allowed for span in spans)


@dataclass(frozen=True)
class Works:
    """What one answer is matched with."""

    references: ReferenceIndex | None
    allowed: Sequence[ReferenceIndex]
    supplied: Supplied

    def allowed_in(self, text: str, start: int, even_if_supplied: bool = False) -> list[Span]:
        supplied = NOTHING_SUPPLIED if even_if_supplied else self.supplied
        return [
            span.model_copy(update={"allowed": True})
            for index in self.allowed
            for span in matches_in(index, text, start, len(text), supplied)
        ]

    def divide(self, text: str, start: int, allowed: list[Span]) -> tuple[list[Span], list[Span]]:
        """What stands of the `allowed` spans, and the references' matches outside them."""
        matches = self._matches_in(text, start, len(text))
        if not allowed:
            return [], matches
        records = records_in(self.references, text, start, self.supplied) if self.references else []
        allowed = self._without_records(text, start, merge_spans(allowed, text), records)
        spans = [span for span in records if not overlaps(span, allowed)]
        for match in matches:
            # Neighbours make one match, so what an allowed work leaves of it is looked up again.
            for part in outside(match, allowed, text):
                spans += [match] if part == match else self._matches_in(text, part.start, part.end)
        return allowed, spans

    def not_allowed(self, span: Span, allowed: list[Span], text: str) -> Iterator[Span]:
        """The parts of a probe's span that are no part of an allowed work.

        A few words that lead into one are its heading, or a name that was filled in. What follows one is not.
        """
        works = [each.start for each in allowed if _is_run(text[each.start : each.end])]
        for part in outside(span, allowed, text):
            following = next((start for start in works if start >= part.end), None)
            leads_in = following is not None and not _is_run(text[part.start : following])
            if not leads_in or part.source is not None or self._identifiers_in(part, text):
                yield part

    def has_record_across(self, text: str, position: int, is_allowed: bool) -> bool:
        """A match across it proves less, since a record and its copy make one if they stand together."""
        indexes = self.allowed if is_allowed or not self.references else [self.references]
        records = (each for index in indexes for each in records_in(index, text, 0, self.supplied))
        return any(each.start < position < each.end for each in records)

    def _matches_in(self, text: str, start: int, end: int) -> list[Span]:
        return matches_in(self.references, text, start, end, self.supplied) if self.references else []

    def _without_records(self, text: str, start: int, allowed: list[Span], records: list[Span]) -> list[Span]:
        """Digits are no words, so a run can hold a record or an identifier that is not the work's own."""
        own = [span for index in self.allowed for span in records_in(index, text, start, NOTHING_SUPPLIED)]
        found = [*records, *(each for span in allowed for each in self._identifiers_in(span, text))]
        foreign = joined([each for each in found if not overlaps(each, own)], text)
        return [part for span in allowed for part in outside(span, foreign, text)]

    def _identifiers_in(self, span: Span, text: str) -> list[Span]:
        return [
            moved(span, span.start + each.start, span.start + each.end)
            for each in find_identifiers(text[span.start : span.end])
            if not all(map(self.supplied.has_identifier, each.alone))
        ]


def _is_run(text: str) -> bool:
    return len(word_hashes(text)) >= RECITATION_WORDS
