"""`released/` holds what commit 0bba2bc stored, and what it answered. Never make it again."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from support.models import SMALL_MODEL
from support.servers import serve_in_thread

from novelprobe.engines.protocol import Job, Sampling
from novelprobe.forensics.run import Request, run_analysis
from novelprobe.model.readers import RawStates
from novelprobe.probes.probe_set import SHIPPED_FOLDERS
from novelprobe.settings import Settings
from novelprobe.training.capture import CaptureStore
from novelprobe.training.recipes.recitation.record import TrainingRecord

RELEASED = Path(__file__).parent / "released"
EXPECTED = json.loads((RELEASED / "expected.json").read_text())


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NOVELPROBE_CACHE_DIR", str(shutil.copytree(RELEASED / "cache", tmp_path / "cache")))
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def api():
    precision = {"dtype": "float32"}  # in which the expected scores and the captures were made
    with serve_in_thread(model=SMALL_MODEL, probe=[RELEASED / "bundles"], engine_args=precision) as api:
        yield api


def test_bundles_of_every_kind_give_the_same_scores(api):
    scores = api.audit("Count.", completion="1, 2, 3, 4, 5, 6")["scores"]
    scores |= api.audit("Count.", probe="membership")["scores"]
    assert scores == pytest.approx(EXPECTED["scores"], abs=1e-3)
    (result,) = api.post("/v1/attribute", input="The ferry crossed the tide.").json()["results"]
    assert result["probabilities"] == pytest.approx(EXPECTED["probabilities"], abs=1e-3)
    assert api.audit("Count.")["probe"] == "lookahead"


def test_captures_are_read_and_not_made_again(api, cache):
    engine, reader = api.service.auditor.engine, RawStates((30,))
    job = Job((504, 2644, 314), Sampling(3), prompt_readers=(reader,), token_reader=reader, top_logprobs=0)
    before = engine.stats().prefilled_tokens
    with closing(CaptureStore(engine, next(cache.glob("captures-*")))) as store:
        (capture,) = store.capture([job], "Reading")
    assert {"tokens": capture.tokens.tolist(), "logprobs": capture.logprobs.tolist()} == EXPECTED["capture"]
    assert (capture.token_states.shape, engine.stats().prefilled_tokens) == ((3, 1, 576), before)


def test_saved_embeddings_are_converted_and_not_made_again(cache, tmp_path, monkeypatch):
    monkeypatch.delattr("novelprobe.forensics.inputs.embedders.start_engine")
    for _ in ("converted", "read back"):
        run_analysis(Request(RELEASED / "texts.csv", umap=False), Settings(model=SMALL_MODEL), tmp_path)
        (view,) = json.loads((tmp_path / "results.json").read_text())["embedders"]
        assert view["variance_shares"] == pytest.approx(EXPECTED["variance_shares"], abs=1e-5)


def test_training_record_keeps_its_baseline():
    record = TrainingRecord.read(SHIPPED_FOLDERS[1] / "SmolLM2-1.7B-Instruct/watch")
    assert record.wording_score("Quote Sonnet 18.") == pytest.approx(0.9576368, abs=1e-6)
