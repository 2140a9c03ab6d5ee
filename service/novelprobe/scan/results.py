"""What a scan finds, as results.json holds it."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import ijson
from pydantic import BaseModel, Field, computed_field

from novelprobe.training.predictable import Reason

RESULTS_FILE, PAGE_FILE = "results.json", "report.html"


class Stretch(BaseModel):
    start: int = Field(description="In characters of the document")
    end: int
    text: str


class Passage(Stretch):
    prompt: str = Field(description="The text just before it, which the model was given")
    opening: str = Field(description="Its first 50 tokens, or all of it")
    opening_tokens: int
    probability: float = Field(description="That one sample from the prompt is exactly the opening")
    greedy: bool = Field(description="Whether each token is the model's top choice")
    confirmed: bool | None = Field(None, description="Whether generating gave the opening, if that was tried")


class SetAside(Stretch):
    """Text that the model reproduces, and that says nothing of its memory of this document."""

    reason: Reason


class ScannedDocument(BaseModel):
    name: str
    characters: int
    messages: list[dict[str, str]] = Field([], description="What comes before each passage's prompt")
    passages: list[Passage] = []
    set_aside: list[SetAside] = []
    error: str | None = Field(None, description="Why it was not scanned")

    @property
    def memorized_characters(self) -> int:
        return sum(each.end - each.start for each in self.passages)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def memorized_share(self) -> float:
        return self.memorized_characters / max(self.characters, 1)


class Totals(BaseModel):
    documents: int = 0
    memorized_documents: int = 0
    characters: int = 0
    memorized_characters: int = 0
    passages: int = 0
    set_aside: Counter[Reason] = Counter()
    failed: int = 0

    @property
    def rate(self) -> float:
        """The share of the documents that have a memorized passage."""
        return self.memorized_documents / max(self.documents, 1)

    def add(self, document: ScannedDocument) -> None:
        self.failed += bool(document.error)
        self.documents += not document.error
        self.memorized_documents += bool(document.passages)
        self.characters += document.characters
        self.memorized_characters += document.memorized_characters
        self.passages += len(document.passages)
        self.set_aside.update(each.reason for each in document.set_aside)


class Scan(BaseModel):
    findings: list[str]
    totals: Totals
    setup: dict[str, str]
    folder: Path = Field(exclude=True)

    def documents(self) -> Iterator[ScannedDocument]:
        """In the input's order. They are read from results.json one at a time."""
        with (self.folder / RESULTS_FILE).open("rb") as file:
            yield from map(ScannedDocument.model_validate, ijson.items(file, "documents.item"))
