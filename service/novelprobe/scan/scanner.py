"""Puts documents through one model. Scores are stored, so a killed run repeats no work."""

import json
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing
from dataclasses import replace

import xxhash
from tqdm import tqdm

from novelprobe.files.store import ArrayStore
from novelprobe.model.tokenizer import Messages, prompt_text
from novelprobe.scan.documents import Document
from novelprobe.scan.passages import find_passages, is_known
from novelprobe.scan.predictors import Predictor, Scores
from novelprobe.scan.results import Passage, ScannedDocument, SetAside
from novelprobe.scan.windows import MIN_WINDOW_BYTES, WINDOW_BYTES, windows_of
from novelprobe.serving.batch import map_in_order
from novelprobe.training.predictable import Word, words_of

Window = tuple[Document, int, str]  # with its start


class Scanner:
    def __init__(self, predictor: Predictor, store: ArrayStore, boilerplate: frozenset[int]) -> None:
        self._predictor, self._store, self._boilerplate = predictor, store, boilerplate

    async def scan(self, documents: Iterable[Document], characters: int) -> AsyncGenerator[ScannedDocument]:
        """A passage where two windows overlap comes twice."""
        found: list[Passage | SetAside] = []
        done = 0
        with tqdm(
            desc="Scanning", total=characters, unit=" characters", unit_scale=True, delay=1
        ) as progress:
            async with aclosing(map_in_order(self._scan_window, self._windows(documents))) as results:
                async for (document, start, text), own in results:
                    found += own
                    progress.update(start + len(text) - done)
                    if (done := start + len(text)) == len(document.text):
                        yield _scanned(document, found)
                        found, done = [], 0

    async def set_aside_known(self, document: ScannedDocument) -> ScannedDocument:
        """Takes out the passages that this scanner's model, as the base, reproduces too."""

        async def check(passage: Passage) -> bool:
            return is_known(passage, *await self._read(document.messages, passage.prompt + passage.text))

        known = [each async for each in map_in_order(check, document.passages)]
        pairs = list(zip(document.passages, known, strict=True))
        document.passages = [passage for passage, is_old in pairs if not is_old]
        document.set_aside += [
            SetAside(**dict(passage), reason="base") for passage, is_old in pairs if is_old
        ]
        return document

    async def confirm(self, messages: Messages, passage: Passage) -> None:
        written = await self._predictor.complete(messages, passage.prompt, passage.opening_tokens)
        # The opening may end inside a character.
        passage.confirmed = written.strip().startswith(passage.opening.strip()[:-1])

    def _windows(self, documents: Iterable[Document]) -> Iterator[Window]:
        for document in documents:
            room = self._predictor.room(document.messages)
            if room < MIN_WINDOW_BYTES and room < len(document.text.encode()):
                error = "the model's context has no room for it after its prompt"
                document = replace(document, text="", error=error)
            for start, text in windows_of(document.text, min(room, WINDOW_BYTES)):
                yield document, start, text

    async def _scan_window(self, window: Window) -> tuple[Window, list[Passage | SetAside]]:
        document, start, text = window
        if not text:
            return window, []
        return window, list(find_passages(start, text, *await self._read(document.messages, text)))

    async def _read(self, messages: Messages, text: str) -> tuple[list[Word], Scores]:
        key = xxhash.xxh3_128_hexdigest(json.dumps([self._predictor.setup, messages, text]).encode())
        if key not in self._store:
            self._store[key] = vars(await self._predictor.score(messages, text))
        return words_of(text, prompt_text(messages), self._boilerplate), Scores(**self._store[key])


def _scanned(document: Document, found: list[Passage | SetAside]) -> ScannedDocument:
    passages = [each for each in found if isinstance(each, Passage)]
    return ScannedDocument(
        name=document.name,
        characters=len(document.text),
        messages=[dict(turn) for turn in document.messages if passages],
        passages=passages,
        set_aside=[each for each in found if isinstance(each, SetAside)],
        error=document.error,
    )
