"""An audit spread over several servers."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from support.servers import Api, free_port, run_command, serve_in_thread, wait_until
from support.stalls import ENDLESS, pending

from novelprobe import Client
from novelprobe.bulk import replicas
from novelprobe.errors import InputError, NovelProbeError

ROWS = 700


@pytest.fixture
def source(tmp_path):
    rows = (json.dumps({"id": n, "prompt": f"Replica {n % 9}"}) for n in range(ROWS))
    (tmp_path / "in.jsonl").write_text("\n".join(rows))
    return tmp_path / "in.jsonl"


def is_whole(text):
    rows = list(map(json.loads, text.splitlines()))
    return [(row["id"], row["verdict"]) for row in rows] == [(n, "novel") for n in range(ROWS)]


def test_a_file_is_spread_over_the_replicas_that_answer(tiny, tiny_settings, source):
    with serve_in_thread(**tiny_settings) as other:
        urls = [f"http://127.0.0.1:{free_port()}", tiny.url, other.url]
        result = run_command("audit", "--input", source, *(f"--url={url}" for url in urls))
        assert 0 < other.metric("time_to_verdict_seconds_count") < ROWS
    assert is_whole(result.stdout)
    assert f"Going on without {urls[0]}" in result.stderr


@pytest.mark.parametrize("loss", ["dropped", "frozen"])
def test_a_run_survives_the_loss_of_a_replica(tiny, tiny_settings, source, monkeypatch, loss):
    monkeypatch.setattr(replicas, "CHECK_SECONDS", 1)
    has_work, thawed = threading.Event(), threading.Event()
    with serve_in_thread(**tiny_settings) as lost:

        async def fail(*_):
            has_work.set()
            if loss == "frozen":
                thawed.wait(60)
            for connection in list(lost.server.server_state.connections):
                connection.transport.abort()
            await asyncio.Future()

        monkeypatch.setattr(lost.service.auditor, "audit", fail)
        with Client([lost.url, tiny.url]) as client:
            client.audit_file(source, output := source.with_name("out.jsonl"))
        thawed.set()
    assert has_work.is_set()
    assert is_whole(output.read_text())


def test_replicas_must_agree_and_one_must_answer(tiny, tiny_settings, monkeypatch):
    with (
        serve_in_thread(**tiny_settings, threshold=0.5) as other,
        Client([tiny.url, other.url]) as client,
        pytest.raises(InputError, match="differ in their model or thresholds"),
    ):
        client.audit("a")
    monkeypatch.setattr(replicas, "RETRY_SECONDS", 0)
    with Client([other.url]) as client, pytest.raises(NovelProbeError, match="Cannot reach"):
        client.audit("a")


def test_a_run_waits_for_its_keys_limit(tiny_settings, tmp_path):
    (tmp_path / "keys.toml").write_text('[[keys]]\nkey = "single"\nmax_concurrency = 1')
    with (
        serve_in_thread(**tiny_settings, keys_file=tmp_path / "keys.toml") as api,
        Client(api.url, api_key="single") as client,
        ThreadPoolExecutor() as pool,
    ):
        with pending(Api(api.url, "single"), "/v1/chat/completions", ENDLESS):
            wait_until(lambda: api.service.admission.taken)
            audit = pool.submit(client.audit, "After you")
            wait_until(lambda: api.metric("errors_total", code="rate_limit_exceeded"))
        assert audit.result().verdict == "novel"


def test_a_file_is_counted_apart_from_live_audits(tiny, tmp_path):
    (tmp_path / "in.txt").write_text("One\nTwo\n")
    findings = tiny.service.auditor.findings
    with Client(tiny.url) as client, mock.patch.object(findings, "add", wraps=findings.add) as add:
        client.audit_file(tmp_path / "in.txt", tmp_path / "out.csv")
        client.audit("Three")
    assert [call.args[1].origin.offline for call in add.call_args_list] == [True, True, False]
