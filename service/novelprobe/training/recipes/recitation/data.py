"""The works and prompts that the recitation recipe and its evaluation draw on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from novelprobe.errors import InputError
from novelprobe.files.conversations import read_prompts
from novelprobe.learning.folds import FOLDS
from novelprobe.model.tokenizer import Messages
from novelprobe.references.corpus import Work, corpus_files, read_works
from novelprobe.references.index import ReferenceIndex
from novelprobe.references.supplied import Supplied
from novelprobe.training.capture import CaptureStore
from novelprobe.training.recipes.recitation.documents import Documents, set_documents_apart
from novelprobe.training.recipes.recitation.idioms import is_textbook_code
from novelprobe.training.recipes.recitation.recall import recall_works
from novelprobe.training.recipes.recitation.recitations import Recitation
from novelprobe.training.recipes.recitation.splits import Side, find_families, side_of

RECALLED = "what the model recalls of well-known works"


@dataclass(frozen=True)
class Corpus:
    """Published works with their index and families, and any private documents."""

    source: str
    works: Sequence[Work] = ()
    index: ReferenceIndex | None = None
    documents: Documents | None = None

    @cached_property
    def families(self) -> list[str]:
        return find_families(self.works, self.index) if self.index else []

    def works_on(self, side: Side) -> list[tuple[Work, str]]:
        pairs = zip(self.works, self.families, strict=True)
        return [(work, family) for work, family in pairs if side_of(family) == side]

    def recitations(self, answer: str, supplied: Supplied, prompt: str) -> Iterator[Recitation]:
        for match in self.index.find(answer, supplied) if self.index else ():
            if not is_textbook_code(answer[match.start : match.end]):
                family, collection = self.families[match.work], self.works[match.work].collection
                found = (match.start, match.end, match.words, match.source)
                yield Recitation(*found, family, collection, "famous works", side_of(family) == "test")
        if self.documents:
            yield from self.documents.recitations(answer, supplied, prompt)


@dataclass(frozen=True)
class TrainingData:
    given: Corpus
    traffic: dict[str, list[Messages]]  # ordinary prompts, by file

    def corpus(self, store: CaptureStore, side: Side) -> Corpus:
        """Where no published works are given, the model's own recall stands in for them."""
        if self.given.works:
            return self.given
        works = recall_works(store, side, documents := self.given.documents)
        if documents and len(works) < FOLDS:  # it has forgotten them, and these few are chance
            return self.given
        if not works:
            raise InputError(
                f"{store.engine.model.id} recalled no well-known work. Give --references that it knows."
            )
        source = ", and ".join(filter(None, (self.given.source, RECALLED)))
        return Corpus(source, works, ReferenceIndex.build(works), documents)


def read_training_data(
    references: Sequence[Path], prompts: Sequence[Path], *, documents_apart: bool = False
) -> TrainingData:
    traffic: dict[str, list[Messages]] = {}
    for path in prompts:
        traffic.setdefault(path.name, []).extend(read_prompts(path))
    return TrainingData(_read_corpus(references, documents_apart) if references else Corpus(""), traffic)


def _read_corpus(references: Sequence[Path], documents_apart: bool) -> Corpus:
    files = corpus_files(references)
    source = ", ".join(file.name for file in files) if len(files) < 5 else f"{len(files)} files"
    works = list(read_works(files))
    published, documents = set_documents_apart(works) if documents_apart else (works, None)
    if not documents:
        return Corpus(source, works, ReferenceIndex.open(references))
    return Corpus(source, published, ReferenceIndex.build(published) if published else None, documents)
