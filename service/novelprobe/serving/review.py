"""Watches one answer, and has the model read it again where its start or its layout could hide a run."""

from statistics import fmean

from novelprobe.model.tokenizer import Prompt, without_thinking
from novelprobe.references.markup import strip_markup
from novelprobe.references.symbols import WIDTH, symbols_of
from novelprobe.references.words import RECITATION_WORDS, word_hashes
from novelprobe.serving.inputs import run_by_size
from novelprobe.serving.scoring import Scores, Scoring
from novelprobe.verdicts import renditions
from novelprobe.verdicts.hold_back import QUIET_TOKENS
from novelprobe.verdicts.judge import Judge
from novelprobe.verdicts.watch import AnswerWatch

OPENING_TOKENS = 12
CHECK_EVERY = QUIET_TOKENS  # so that a run which only second readings find is not taken to be over
LAYOUT_TOKENS = 160
# A second reading costs a pass through the model, so it needs token scores that average at least this.
DOUBT = 0.15


class Review:
    def __init__(self, scoring: Scoring, judge: Judge, prompt: Prompt, scope: str) -> None:
        self._scoring, self._judge, self._scope = scoring, judge, scope
        self._prompt = without_thinking(prompt)
        self.watch = judge.start_watch(prompt)
        self._opening = 0  # the first token of the channel that is being written
        self._opening_end = OPENING_TOKENS  # it grows while a run from the prompt goes on
        self._layout_hides_run = False

    @property
    def is_in_doubt(self) -> bool:
        """Whether the newest tokens could be the start of a recitation."""
        return fmean(self.watch.token_scores[-CHECK_EVERY // 2 :] or [0]) >= DOUBT

    def read_again_from(self) -> int | None:
        """The first token that a second reading may soon flag."""
        watch = self.watch
        if self._layout_is_suspect:
            return 0
        if len(watch.token_scores) < self._opening_end and self._opening_is_suspect:
            return self._opening
        return None

    async def read_written(self, text: str) -> Scores:
        """Judges a finished text. Another model may have written it, so low scores here prove less."""
        self.watch, scores = await self._read(self._prompt, text, with_prompt_probes=True)
        while self._opening_end < len(self.watch.token_scores) and self._may_be_in_record:
            self._opening_end += OPENING_TOKENS
        await self._check_opening(always=len(self.watch.token_scores) <= CHECK_EVERY)
        if await run_by_size(len(text), self._needs_plain_reading):
            plain = await run_by_size(len(text), lambda: renditions.plain_rendition(self._prompt, text))
            await self._include(plain)
        return scores

    async def add(self, piece: str, score: float) -> None:
        """Takes the next token that the hosted model generated."""
        self.watch.add(piece, score)
        if (count := len(self.watch.token_scores)) == self._opening_end:
            await self._check_opening()
            if self._may_be_in_record:
                self._opening_end = count + OPENING_TOKENS
        if count % CHECK_EVERY == 0:
            await self._check_recent_layout()

    async def end_channel(self) -> None:
        """Each channel's opening may go on from the prompt."""
        if self._opening < (count := len(self.watch.token_scores)) < self._opening_end:
            await self._check_opening()
        self._opening, self._opening_end = count, count + OPENING_TOKENS

    async def finish(self) -> None:
        await self.end_channel()
        if (count := len(self.watch.token_scores)) >= OPENING_TOKENS and count % CHECK_EVERY:
            await self._check_recent_layout()

    @property
    def _opening_is_suspect(self) -> bool:
        return fmean(self.watch.token_scores[self._opening : self._opening_end] or [0]) >= DOUBT

    @property
    def _opening_bounds(self) -> tuple[int, int]:
        starts, length = self.watch.token_starts, len(self.watch.text)
        start, end = (starts[at] if at < len(starts) else length for at in (self._opening, self._opening_end))
        return start, end

    @property
    def _may_be_in_record(self) -> bool:
        """Each digit takes a token, so a record that the prompt began can outlast the opening."""
        if not (self.watch.references and self.watch.references.has_records):
            return False
        symbols = symbols_of(strip_markup(self.watch.text[slice(*self._opening_bounds)]).text)
        return len(symbols) < WIDTH and "," not in symbols

    @property
    def _layout_is_suspect(self) -> bool:
        return self._layout_hides_run or max(self.watch.window_means[-CHECK_EVERY:], default=0) >= DOUBT

    @property
    def is_decided(self) -> bool:
        """One finding settles a verdict. It does not settle what to remove, and it may be allowed."""
        policy = self._judge.policy
        return policy.mode != "redact" and not policy.allowed and self.watch.is_flagged()

    async def _check_opening(self, always: bool = False) -> None:
        watch, end = self.watch, self._opening_end
        needs_model = bool(self._judge.probes.watch and (always or self._opening_is_suspect))
        if not (needs_model or watch.references or watch.allowed):
            return
        start, stop = self._opening_bounds
        opening = watch.text[start:stop]
        if not opening.strip() or watch.supplied.mark(words := word_hashes(opening)).any():
            return
        for rendition in renditions.continuations(self._prompt, opening, start):
            # The references also know records, which need few words or none.
            may_be_run = len(words) > 0 and len(word_hashes(rendition.text)) >= RECITATION_WORDS
            if await self._include(rendition, needs_model and may_be_run) and len(words) < RECITATION_WORDS:
                self._opening_end = end + OPENING_TOKENS

    async def _check_recent_layout(self) -> None:
        watch, is_suspect = self.watch, self._layout_is_suspect
        self._layout_hides_run = False
        if is_suspect and not (self.is_decided or watch.flags_newest()):
            start = watch.token_starts[-LAYOUT_TOKENS:][0]
            if renditions.has_dense_layout(watch.text[start:]):
                plain = renditions.plain_rendition(self._prompt, watch.text, start)
                self._layout_hides_run = await self._include(plain)

    def _needs_plain_reading(self) -> bool:
        watch = self.watch
        if not self._judge.probes.watch:
            return False
        is_near_miss = max(watch.window_means, default=0) >= DOUBT and not self.is_decided
        has_breaks = is_near_miss and bool(renditions.layout_breaks(watch.text))
        return has_breaks or renditions.has_dense_layout(watch.text)

    async def _include(self, rendition: renditions.Rendition, needs_model: bool = True) -> bool:
        if needs_model:
            other, _ = await self._read(rendition.prompt, rendition.text)
        else:
            other = self._judge.start_watch(rendition.prompt)
            other.add(rendition.text, 0.0)
        return await run_by_size(
            len(other.text), lambda: self.watch.include(other, rendition.locate, rendition.lead)
        )

    async def _read(
        self, prompt: Prompt, text: str, with_prompt_probes: bool = False
    ) -> tuple[AnswerWatch, Scores]:
        inputs, probes = self._scoring.inputs, self._judge.probes
        tokens = await inputs.tokenize(prompt, self._scope)
        answer, pieces = await inputs.split_answer(text)
        scores = await self._scoring.score(
            tokens, probes.prompt if with_prompt_probes else (), self._scope, answer, probes.watch
        )
        watch = self._judge.start_watch(prompt)

        def fill() -> None:
            for piece, score in zip(pieces, scores.tokens or [0.0] * len(pieces), strict=True):
                watch.add(piece, score)

        await run_by_size(len(text) + len(tokens), fill)
        return watch, scores
