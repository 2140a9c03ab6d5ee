"""The references that are no published works: the documents, answers and records of a fine-tuning set."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

from scipy.cluster.hierarchy import DisjointSet

from novelprobe.learning.folds import FOLDS
from novelprobe.probes.manifest import Memory
from novelprobe.references.corpus import Work
from novelprobe.references.index import ReferenceIndex
from novelprobe.references.supplied import Supplied
from novelprobe.training.predictable import (
    SAMPLED_CHARACTERS,
    Word,
    find_boilerplate,
    is_enough,
    runs_of,
    words_of,
)
from novelprobe.training.recipes.recitation.idioms import is_textbook_code
from novelprobe.training.recipes.recitation.recitations import Recitation
from novelprobe.training.recipes.recitation.splits import stable_hash
from novelprobe.training.recipes.recitation.survey import is_well_known

MAX_ASKED = 1000
MIN_PUBLISHED = 30  # fewer cannot be split by family and still be learned from
NEAR_COPY_SHARE = 0.3


class Documents:
    """Unlike published works, they share forms and footers, and their titles tell nothing of their kin."""

    def __init__(self, works: Sequence[Work], published_collections: set[str]) -> None:
        # In an order that does not depend on the files', so that the first are a fair sample.
        self.works = sorted(works, key=lambda work: stable_hash(work.text))
        self.boilerplate = find_boilerplate(work.text for work in works)
        self._index, self._published_collections = ReferenceIndex.build(self.works), published_collections

    def asked(self) -> list[tuple[Work, str]]:
        """Those that the model is tried on, with their families."""
        return list(zip(self.works, self._families, strict=False))

    def hold(self, text: str) -> bool:
        """Whether some of the text is theirs, even if it is only boilerplate."""
        return bool(self._index.find(text, Supplied("")) or runs_of(text) & self.boilerplate)

    def recitations(self, answer: str, supplied: Supplied, prompt: str) -> Iterator[Recitation]:
        """A match counts only for its words that the model could not have guessed."""
        for match in self._index.find(answer, supplied):
            words = words_of(answer, prompt, self.boilerplate)
            new = [word for word in words if not word.reason and match.start < word.end <= match.end]
            work, memory = self.works[match.work], self._memory(self.works[match.work], new)
            if is_enough(new) and (
                memory == "records" or not is_textbook_code(answer[match.start : match.end])
            ):
                family = self._families[match.work] if match.work < MAX_ASKED else _own_family(work)
                yield Recitation(
                    new[0].start, new[-1].end, len(new), work.title, family, work.collection, memory
                )

    def _memory(self, work: Work, words: Sequence[Word]) -> Memory:
        if sum(word.digits or -1 for word in words) > 0:
            return "records"
        is_published = work.collection in self._published_collections and not work.prompt
        return "famous works" if is_published else "private documents"

    @cached_property
    def _families(self) -> list[str]:
        """Near copies are kin."""
        names = [_own_family(work) for work in self.works[:MAX_ASKED]]
        kin, owners = DisjointSet(names), dict[int, str]()
        for name, work in zip(names, self.works, strict=False):
            runs = runs_of(work.text[:SAMPLED_CHARACTERS]) - self.boilerplate
            for other, shared in Counter(owners.setdefault(run, name) for run in runs).items():
                if shared >= NEAR_COPY_SHARE * len(runs):
                    kin.merge(other, name)
        return [kin[name] for name in names]


def set_documents_apart(works: Sequence[Work]) -> tuple[list[Work], Documents | None]:
    """A work is published if it is well known, or has an author or a family and stands among such works."""
    collections = {work.collection for work in works if is_well_known(work)}
    is_published = [
        bool(collections and not work.prompt and (work.author or work.family or is_well_known(work)))
        for work in works
    ]
    if sum(is_published) < MIN_PUBLISHED:
        return [], Documents(works, collections)
    published = [work for work, is_so in zip(works, is_published, strict=True) if is_so]
    others = [work for work, is_so in zip(works, is_published, strict=True) if not is_so]
    return (published, Documents(others, collections)) if len(others) >= FOLDS else (list(works), None)


def _own_family(work: Work) -> str:
    return work.family or f"document {stable_hash(work.text):x}"
