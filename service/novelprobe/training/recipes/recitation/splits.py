"""Keeps test works, phrasings and prompts out of training, the same way for every model and seed."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

import xxhash
from scipy.cluster.hierarchy import DisjointSet

from novelprobe.references.corpus import Work
from novelprobe.references.index import ReferenceIndex

type Side = Literal["train", "test"]

TEST_PERCENT = 30
SIBLING_OVERLAP = 0.05
NUMBERING = re.compile(r",.*|\(.*|\b[IVXLC]+\b|[\W\d_]")


def stable_hash(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode(errors="replace"))


def side_of(name: str) -> Side:
    return "test" if stable_hash(name) % 100 < TEST_PERCENT else "train"


def on_side(names: Iterable[str], side: Side) -> list[str]:
    return [name for name in names if side_of(name) == side]


def title_stem(title: str) -> str:
    return NUMBERING.sub("", title).casefold() or title


def find_families(works: Sequence[Work], index: ReferenceIndex) -> list[str]:
    """Each work's family: works are kin when their titles differ only in numbering, or they share text.

    A corpus may also name families itself.
    """
    stems = [title_stem(work.title) for work in works]
    sizes = Counter[str]()
    for stem, work in zip(stems, works, strict=True):
        sizes[stem] += len(work.text.split())
    kin = DisjointSet(stems)
    named: dict[str, str] = {}
    for stem, work in zip(stems, works, strict=True):
        if work.family:
            kin.merge(stem, named.setdefault(work.family, stem))
    overlaps = Counter((stems[one], stems[other]) for one, other in index.shared_runs().tolist())
    for (one, other), shared in overlaps.items():
        if shared >= SIBLING_OVERLAP * min(sizes[one], sizes[other]):
            kin.merge(one, other)
    # The largest member gives the name, so that a family keeps its side when small works are added.
    names = {kin[min(family)]: max(sorted(family), key=sizes.__getitem__) for family in kin.subsets()}
    return [names[kin[stem]] for stem in stems]
