"""The works and prompts that the recitation recipe and its evaluation draw on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from novelprobe.engines.chat import Messages
from novelprobe.errors import InputError
from novelprobe.files.conversations import read_prompts
from novelprobe.references.corpus import Work, corpus_files, read_works
from novelprobe.references.index import ReferenceIndex
from novelprobe.training.agreement import recall_works
from novelprobe.training.capture import CaptureStore
from novelprobe.training.splits import Side, find_families, side_of


class Library:
    """A corpus with its index and families."""

    def __init__(self, works: Sequence[Work], index: ReferenceIndex, source: str) -> None:
        self.works, self.index, self.source = works, index, source
        self.families = find_families(works, index)

    def shelf(self, side: Side) -> list[tuple[Work, str]]:
        pairs = zip(self.works, self.families, strict=True)
        return [(work, family) for work, family in pairs if side_of(family) == side]


@dataclass(frozen=True)
class Materials:
    given_library: Library | None
    prompts: list[Messages]
    prompt_source: str

    def library(self, store: CaptureStore) -> Library:
        if self.given_library:
            return self.given_library
        if not (works := recall_works(store)):
            raise InputError(
                f"{store.engine.model.id} recalled no well-known work. Give --references that it knows."
            )
        return Library(works, ReferenceIndex.build(works), "text on which the model's own samples agree")


def read_materials(references: Sequence[Path], prompts: Sequence[Path]) -> Materials:
    library = None
    if references:
        files = corpus_files(references)
        source = ", ".join(file.name for file in files) if len(files) < 5 else f"{len(files)} files"
        library = Library(list(read_works(files)), ReferenceIndex.open(references), source)
    conversations: list[Messages] = [turns for path in prompts for turns in read_prompts(path)]
    return Materials(library, conversations, ", ".join(path.name for path in prompts) or "none")
