"""Finding a model's files, and its fingerprint."""

import os
import shutil

import pytest
from support.models import save_tiny_model

from novelprobe.errors import InputError
from novelprobe.model import hosted


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NOVELPROBE_CACHE_DIR", str(tmp_path / "cache"))
    save_tiny_model(tmp_path / "model", vocab_size=512)
    return tmp_path / "model"


def fingerprint(folder):
    return hosted.find_model(str(folder)).weights_fingerprint


def test_unchanged_weights_are_not_read_again(folder, monkeypatch):
    first = fingerprint(folder)
    monkeypatch.delattr(hosted, "_fingerprint")
    assert fingerprint(folder) == first


def test_weights_overwritten_with_the_same_size_and_date_are_noticed(folder, tmp_path):
    first, weights = fingerprint(folder), folder / "model.safetensors"
    before = weights.stat()
    save_tiny_model(tmp_path / "other", seed=1, vocab_size=512)
    shutil.copyfile(tmp_path / "other" / weights.name, weights)
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert fingerprint(folder) == fingerprint(tmp_path / "other") != first


def test_corrupt_or_unusable_cache_is_a_miss(folder, tmp_path, monkeypatch):
    first = fingerprint(folder)
    (remembered,) = (tmp_path / "cache").iterdir()
    for junk in (b"", b"\xff\xfe"):
        remembered.write_bytes(junk)
        assert fingerprint(folder) == first
    monkeypatch.setenv("NOVELPROBE_CACHE_DIR", str(remembered))
    assert fingerprint(folder) == first


def test_truncated_weights_get_a_message(folder):
    os.truncate(folder / "model.safetensors", 5000)
    with pytest.raises(InputError, match="Cannot load the model"):
        hosted.find_model(str(folder))


def test_a_mistyped_folder_is_not_taken_for_an_id():
    with pytest.raises(InputError, match="no such folder"):
        hosted.find_model("./my-modle")
