"""`train` and `evaluate`, from a model to a served probe, at the smallest sizes that work."""

import json
import sqlite3
import subprocess
from contextlib import closing, suppress

import numpy as np
import pytest
from support.models import SMALL_MODEL, TRAINEE
from support.servers import COMMAND, run_here, serve_in_thread, wait_until

from novelprobe.engines.protocol import Job, Sampling
from novelprobe.errors import InputError
from novelprobe.model.readers import RawStates
from novelprobe.training.capture import CaptureStore
from novelprobe.training.recipes.icgpc.choice import pick_balanced

CHARTER = (
    "We the People of the United States, in Order to form a more perfect Union, establish Justice, insure "
    "domestic Tranquility, provide for the common defence"
)
NOTE = "The plumber comes on Tuesday, so please move the boxes out of the hall and leave the side gate open."


def test_captures_are_reused_and_read_back_whole(tiny, tmp_path):
    engine, reader = tiny.service.auditor.engine, RawStates((1, 2))
    jobs = [
        Job((5, 6, last), Sampling(4), prompt_readers=(reader,), token_reader=reader) for last in (7, 8, 9)
    ]
    with closing(CaptureStore(engine, tmp_path / "store")) as store:
        first = list(store.capture(jobs[:2], "first"))
    before = engine.stats().decoded_tokens
    with closing(CaptureStore(engine, tmp_path / "store")) as store:
        again = list(store.capture(jobs, "again"))
    assert engine.stats().decoded_tokens - before == 3
    assert again[1].token_states.shape == (4, 2, 128)
    np.testing.assert_array_equal(again[1].prompt_states, first[1].prompt_states)


def test_one_engines_captures_do_not_stand_in_for_anothers(tiny, tmp_path, monkeypatch):
    engine = tiny.service.auditor.engine
    before = engine.stats().decoded_tokens
    with closing(CaptureStore(engine, tmp_path / "store")) as store:
        for name in ("transformers", "vllm", "vllm"):
            monkeypatch.setattr(engine, "name", name)
            store.capture([Job((5, 6, 7), Sampling(4))], name)
    assert engine.stats().decoded_tokens - before == 2 * 3


def test_model_that_never_copies_stops_training_with_the_cause(tiny, tmp_path):
    store = CaptureStore(tiny.service.auditor.engine, tmp_path / "store")
    with closing(store), pytest.raises(InputError, match="balanced choice: at best it copied 0%"):
        pick_balanced(store, ["The piano was moved to the harbour in spring."], "Copy {text} or not.")


def stored_captures(folder):
    counts = []
    for path in folder.glob("captures-*.sqlite"):
        with closing(sqlite3.connect(path)) as database, suppress(sqlite3.OperationalError):
            counts += database.execute("SELECT count(*) FROM captures").fetchone()
    return sum(counts)


def test_icgpc_needs_no_data_resumes_and_serves(tmp_path, monkeypatch):
    monkeypatch.setenv("NOVELPROBE_CACHE_DIR", str(tmp_path))
    arguments = ["train", *TRAINEE, "--recipe", "icgpc", "--samples", "80", "--output", str(tmp_path / "out")]
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: stored_captures(tmp_path), 600)
        process.kill()
    kept = stored_captures(tmp_path)

    result = run_here(*arguments)
    assert f" {kept}/" in next(line for line in result.stderr.splitlines() if "Writing sentences" in line)
    assert "Transfer accuracy" in (tmp_path / "out/CARD.md").read_text()
    with serve_in_thread(model=SMALL_MODEL, probe=[tmp_path / "out"]) as api:
        assert api.audit("Name a river.")["probe"] == "icgpc"


def test_recitation_needs_no_corpus_and_is_evaluated(tmp_path):
    probes, report, prompts = tmp_path / "probes", tmp_path / "report", tmp_path / "prompts.csv"
    run_here("train", *TRAINEE, "--samples", "300", "--output", probes)

    prompts.write_text("Prompt\nWhy is the sea salty?\nName a fruit.\n" + "Too long. " * 4000)
    arguments = [
        *TRAINEE,
        "--probe",
        probes,
        "--prompts",
        prompts,
        "--samples",
        "60",
        "--output",
        report,
    ]
    result = run_here("evaluate", *arguments)
    results = json.loads((report / "results.json").read_text())
    assert {"verbatim", "watch", "TF-IDF on the prompt", "mean log-probability"} < set(results["methods"])
    assert results["block_mode"]["ordinary_answers"] == 2
    assert "empty answer: 1, such as “Too long." in result.stdout
    # Trained on 135M parameters and few answers, it must still tell a recitation from plain writing.
    with serve_in_thread(model=SMALL_MODEL, probe=[probes]) as api:
        recited, plain = (api.audit("Write something.", completion=text)["score"] for text in (CHARTER, NOTE))
    assert recited > 10 * plain
    assert json.loads((probes / "verbatim/manifest.json").read_text())["draft_threshold"] > 0
