"""`train` and `evaluate`, from a model to a served probe, at the smallest sizes that work."""

import json
import re
import sqlite3
import subprocess
from contextlib import closing, suppress

import numpy as np
import pytest
from support.models import SMALL_MODEL, TRAINEE
from support.servers import COMMAND, run_command, run_here, serve_in_process, serve_in_thread, wait_until

from novelprobe.engines.protocol import Job, Sampling
from novelprobe.errors import InputError
from novelprobe.model.hosted import find_model
from novelprobe.model.readers import RawStates
from novelprobe.probes.probe_set import NoProbeError, load_probes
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


def test_serve_alone_fits_probes_once_and_they_are_evaluated(tmp_path, monkeypatch):
    monkeypatch.setenv("NOVELPROBE_CACHE_DIR", str(cache := tmp_path / "cache"))
    with serve_in_process(tmp_path / "log", *TRAINEE) as api:
        recited, plain = (api.audit("Write something.", completion=text) for text in (CHARTER, NOTE))
    assert (recited["verdict"], plain["verdict"]) == ("memorized", "novel")
    assert re.search(r"watch\. On validation answers it catches \d+", api.log.read_text())
    (card,) = cache.glob("probes-*/watch/CARD.md")
    assert 30_000 < int(re.search(r"at most ([\d,]+) tokens", card.read_text())[1].replace(",", "")) <= 60_000
    assert not list(cache.rglob("*.sqlite"))

    report, prompts = tmp_path / "report", tmp_path / "prompts.csv"
    prompts.write_text("Prompt\nWhy is the sea salty?\nName a fruit.\n" + "Too long. " * 4000)
    result = run_here(
        "evaluate", *TRAINEE, "--prompts", prompts, "--samples", "30", "--output", report, "--write-card"
    )
    results = json.loads((report / "results.json").read_text())
    assert {"verbatim", "watch", "TF-IDF on the prompt", "mean log-probability"} < set(results["methods"])
    assert results["by_kind_of_traffic"]["prompts.csv"]["answers"] == 2
    assert "empty answer: 1, such as “Too long." in result.stdout
    assert f"of {results['answers']} answers recited" in card.read_text()
    assert "Too long" not in card.read_text()

    (card.parent / "probe.onnx").write_bytes(b"damaged")
    with pytest.raises(NoProbeError):
        load_probes(find_model(SMALL_MODEL))


def test_a_model_that_recalls_nothing_is_not_served(tiny_model, tmp_path):
    (charter := tmp_path / "our charter.txt").write_text(CHARTER)
    result = run_command(
        "serve", "--model", tiny_model.id, "--references", charter, "--port", "0", timeout=600
    )
    assert f"novelprobe train --model {tiny_model.id} --references '{charter}'" in result.stderr
    assert result.returncode == 2
    assert "recalled no well-known work" in result.stderr and "Serving" not in result.stderr


def test_tokens_are_counted_as_the_engine_computes_them(tiny, tmp_path):
    engine = tiny.service.auditor.engine
    jobs = [Job((*range(700, 740), last), forced_answer=(5, 6, 7)) for last in range(10, 20)]
    before = engine.stats().prefilled_tokens
    with closing(CaptureStore(engine, tmp_path / "store")) as store:
        for _ in range(2):
            store.capture(jobs, "counting")
    # An answer's last token is counted, and never computed.
    assert store.tokens_asked - len(jobs) == engine.stats().prefilled_tokens - before == 40 + 3 * len(jobs)
