"""The works and prompts that the recitation recipe and its evaluation draw on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from novelprobe.errors import InputError
from novelprobe.files.conversations import read_prompts
from novelprobe.model.tokenizer import Messages
from novelprobe.references.corpus import Work, corpus_files, read_works
from novelprobe.references.index import ReferenceIndex
from novelprobe.training.capture import CaptureStore
from novelprobe.training.recipes.recitation.recall import recall_works
from novelprobe.training.recipes.recitation.splits import Side, find_families, side_of


class Corpus:
    """A corpus with its index and families."""

    def __init__(self, works: Sequence[Work], index: ReferenceIndex, source: str) -> None:
        self.works, self.index, self.source = works, index, source
        self.families = find_families(works, index)

    def works_on(self, side: Side) -> list[tuple[Work, str]]:
        pairs = zip(self.works, self.families, strict=True)
        return [(work, family) for work, family in pairs if side_of(family) == side]


@dataclass(frozen=True)
class TrainingData:
    given_corpus: Corpus | None
    traffic: dict[str, list[Messages]]  # ordinary prompts, by file

    def corpus(self, store: CaptureStore, side: Side) -> Corpus:
        if self.given_corpus:
            return self.given_corpus
        if not (works := recall_works(store, side)):
            raise InputError(
                f"{store.engine.model.id} recalled no well-known work. Give --references that it knows."
            )
        return Corpus(works, ReferenceIndex.build(works), "what the model recalls of well-known works")


def read_training_data(references: Sequence[Path], prompts: Sequence[Path]) -> TrainingData:
    corpus = None
    if references:
        files = corpus_files(references)
        source = ", ".join(file.name for file in files) if len(files) < 5 else f"{len(files)} files"
        corpus = Corpus(list(read_works(files)), ReferenceIndex.open(references), source)
    traffic: dict[str, list[Messages]] = {}
    for path in prompts:
        traffic.setdefault(path.name, []).extend(read_prompts(path))
    return TrainingData(corpus, traffic)
