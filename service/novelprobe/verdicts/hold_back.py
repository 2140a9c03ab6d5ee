"""Decides how much of a growing answer the client may see, and what is taken out of it."""

import math
from itertools import takewhile
from operator import attrgetter

from novelprobe.references.words import start_of_last
from novelprobe.verdicts.allowed import UNDECIDED_WORDS
from novelprobe.verdicts.audit import Span
from novelprobe.verdicts.doubt import Doubt
from novelprobe.verdicts.spans import joined, moved, trimmed
from novelprobe.verdicts.watch import AnswerWatch

MOST_HELD = 32  # tokens, or two of the probe's windows if that is more
CONTEXT_WORDS = 64  # more than a run, or than lies between a record and its owner's name
QUIET_TOKENS = 16  # a recitation is over when so many tokens in a row flag nothing
# An answer only recites when this share of it is removed, and that is much of its budget too.
RECITING_SHARE, BUDGET_SHARE = 0.75, 2 / 3
LEAST_RECITED, MOST_RECITED = 64, 192


class HoldBack:
    """Keeps what may yet be flagged. A recitation is removed whole, once it is over."""

    def __init__(self, watch: AnswerWatch, blocks: bool, max_tokens: int) -> None:
        self._watch, self._blocks = watch, blocks
        self._doubt = Doubt(watch, watch.window) if watch.window else None
        size = watch.window.tokens if watch.window else 0
        self._most_held, self._quiet = max(MOST_HELD, 2 * size), max(QUIET_TOKENS, size)
        self._most_recited = min(max(BUDGET_SHARE * max_tokens, LEAST_RECITED), MOST_RECITED)
        self._flagged_at = 0
        self._due = math.inf  # the token at which spans are next looked for, while some are undecided
        self._removed_tokens = 0
        self.cleared = 0  # the fate of the text before this is decided
        self.removed: list[Span] = []
        self.is_blocked = False

    def add(self, reading: float, score: float, read_again_from: int | None = None) -> None:
        """Call after the watch gets each token. A second reading may flag those from `read_again_from` on."""
        watch, count = self._watch, len(self._watch.token_scores)
        if self._doubt:
            self._doubt.add(reading, score)
        if watch.flags_newest():
            self._flagged_at = count
            self._due = count if self._due == math.inf else self._due
        if count >= self._due:
            self._decide(count)
        elif self._due == math.inf:
            first = self._doubt.first_token() if self._doubt else count
            self._clear(self._held_from(first if read_again_from is None else min(first, read_again_from)))

    def finish(self, spans: list[Span], is_blocked: bool) -> None:
        """Takes the verdict on the whole answer."""
        if self.is_blocked:
            return
        if is_blocked:
            self._block(spans)
        else:
            self._remove(self._recited(spans))
            self.cleared = len(self._watch.text)

    def _decide(self, count: int) -> None:
        watch, horizon = self._watch, self._held_from(0)
        if watch.allowed:
            horizon = min(horizon, start_of_last(UNDECIDED_WORDS, watch.text) or 0)
        spans = [span for span in watch.spans(self._context_start()) if span.end > self.cleared]
        # Until the horizon has passed a span's start, later words may show that it is allowed, or its source.
        known = [span for span in spans if span.start < horizon]
        if self._blocks and self._must_block(spans, known):
            self._block(spans)
            return

        is_over = count - self._flagged_at > self._quiet
        last_start = known[-1].start if known else -1
        recited = self._recited(spans)
        ended = [span for span in recited if (span.start if is_over else span.end) <= last_start]
        rest = recited[len(ended) :]
        self._remove(ended)
        self._clear(min([horizon, *(span.start for span in rest)]))

        running = [span for span in rest if span.start <= last_start]
        length = sum(map(self._tokens_in, running))
        if self._removed_tokens + length >= max(self._most_recited, RECITING_SHARE * count):
            self._remove(running)
            self.is_blocked = True
        # Finding spans reads all that is undecided, so it is done less often as that grows.
        wait = max(4, (count - self._watch.token_at(self.cleared)) // 16)
        self._due = math.inf if is_over and not rest else count + wait

    def _must_block(self, spans: list[Span], known: list[Span]) -> bool:
        if self._watch.allowed:
            return not all(span.allowed for span in known)
        return bool(known or not spans or not self._watch.references or any(span.source for span in spans))

    def _recited(self, spans: list[Span]) -> list[Span]:
        """What is to be removed of the text that has not been cleared."""
        text, recited, earliest = self._watch.text, [], self.cleared
        for span in spans:
            if span.allowed:
                earliest = max(earliest, span.end)
            elif span.end <= earliest:
                continue
            elif span.source is None and self._doubt:
                start, end = self._doubt.widened(span)
                latest = min(
                    (each.start for each in spans if each.allowed and each.start >= span.end), default=end
                )
                recited += trimmed(moved(span, max(start, earliest), min(end, latest)), text)
            else:
                recited.append(moved(span, max(span.start, earliest), span.end))
        return joined(recited, text)

    def _remove(self, recited: list[Span]) -> None:
        self.removed += recited
        self._removed_tokens += sum(map(self._tokens_in, recited))
        self._clear(recited[-1].end if recited else 0)

    def _block(self, spans: list[Span]) -> None:
        """An allowed work that came first is still delivered."""
        self.is_blocked = True
        self._clear(max((span.end for span in takewhile(attrgetter("allowed"), spans)), default=0))

    def _clear(self, length: int) -> None:
        self.cleared = max(self.cleared, length)

    def _held_from(self, token: int) -> int:
        watch = self._watch
        held = self._watch.start_of(max(token, len(watch.token_scores) - self._most_held))
        return min(held, watch.references.undecided_from(watch.text)) if watch.references else held

    def _context_start(self) -> int:
        """Far enough into the cleared text to see each window and each run that reaches beyond it."""
        text = self._watch.text[: self.cleared]
        by_tokens = self._watch.start_of(max(self._watch.token_at(self.cleared) - self._most_held, 0))
        return min(by_tokens, start_of_last(CONTEXT_WORDS, text) or 0)

    def _tokens_in(self, span: Span) -> int:
        return self._watch.token_at(span.end) - self._watch.token_at(span.start)
