import random
import resource
import signal
from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from novelprobe.files.store import ArrayStore
from novelprobe.references.corpus import Work
from novelprobe.references.index import ReferenceIndex
from novelprobe.references.markup import strip_markup
from novelprobe.references.supplied import Supplied
from novelprobe.references.words import WORD, hash_word, word_hashes

WORDS = ["".join(random.Random(at).choices("abcdefghij", k=6)) for at in range(20_000)]
TEXT = " ".join(WORDS)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NOVELPROBE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def corpus(tmp_path, cache):
    (tmp_path / "long.txt").write_text(TEXT)
    return [tmp_path / "long.txt"]


@contextmanager
def full_disk():
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def assert_whole(index):
    assert [(each.words, each.source) for each in index.find(TEXT, Supplied(""))] == [(len(WORDS), "long")]


@pytest.mark.parametrize("kept", [0, 10, 100_000, -1])
def test_a_truncated_index_is_rebuilt(corpus, cache, kept):
    digest = ReferenceIndex.open(corpus).digest
    (saved,) = cache.glob("*.index")
    whole = saved.read_bytes()
    saved.write_bytes(whole[:kept])
    assert ReferenceIndex.open(corpus).digest == digest
    assert saved.read_bytes() == whole


def test_a_changed_corpus_replaces_its_private_index(corpus, cache):
    digest = ReferenceIndex.open(corpus).digest
    corpus[0].write_text(f"{TEXT} more")
    assert ReferenceIndex.open(corpus).digest != digest
    assert [each.stat().st_mode & 0o777 for each in cache.glob("*.index")] == [0o600]


def test_a_cache_folder_that_cannot_be_made_is_a_miss(corpus, cache):
    cache.write_text("")
    assert_whole(ReferenceIndex.open(corpus))


def test_a_full_disk_is_a_miss_and_keeps_no_partial_index(corpus, cache):
    with full_disk():
        assert_whole(ReferenceIndex.open(corpus))
    assert not any(each.stat().st_size for each in cache.iterdir())


@pytest.mark.parametrize("gap", [" ", "\n"])
def test_a_file_read_in_pieces_and_batches_loses_no_run_or_record(corpus, monkeypatch, gap):
    monkeypatch.setattr("novelprobe.references.corpus.PIECE_CHARACTERS", 10_000)
    monkeypatch.setattr("novelprobe.references.keys.BATCH_CHARACTERS", 30_000)
    phones = [f"555 {each // 10_000} {each % 10_000:04}" for each in range(2_017_788, 2_917_788, 1009)]
    corpus[0].write_text(gap.join([*WORDS, *(f"{each}," for each in phones)]))
    index, whole = ReferenceIndex.open(corpus), ReferenceIndex.build([Work("long", corpus[0].read_text())])
    runs = ", 0 ".join(" ".join(WORDS[at : at + 12]) + " x" for at in range(0, len(WORDS) - 12, 7))
    for answer in (runs, ", ".join(phones)):
        assert index.find(answer, Supplied("")) == whole.find(answer, Supplied("")) != []


@given(st.text("aB'’é\u0301ßİ中1_ \n\x1c<>&;\\\ud800", max_size=40))
def test_the_quick_way_to_hash_words_agrees_with_the_plain_one(text):
    assert word_hashes(text).tolist() == list(map(hash_word, WORD.findall(strip_markup(text).text)))


@pytest.mark.parametrize("name", ["damaged", "missing/store", "full"])
def test_arrays_that_cannot_be_saved_are_kept_in_memory(tmp_path, name):
    (tmp_path / "damaged").write_text("not a database" * 100)
    with full_disk():
        store = ArrayStore(tmp_path / name, "arrays")
        store["key"] = {"values": np.arange(100_000)}
    assert "key" in store and "other" not in store
    assert store["key"]["values"].sum() == np.arange(100_000).sum()
    store.close()
