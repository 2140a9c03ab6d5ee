"""`scan` on a tiny model that has learned a few known texts by heart."""

import asyncio
import json
from unittest import mock

import pytest
import torch
from playwright.sync_api import sync_playwright
from support.engines import ENGINES, marks_for
from support.models import save_probe, save_tiny_model
from support.servers import require, serve_in_thread
from transformers import AutoModelForCausalLM
from typer.testing import CliRunner

from novelprobe import Client
from novelprobe.cli import app
from novelprobe.errors import InputError, RequestFailedError
from novelprobe.model.hosted import find_model
from novelprobe.model.tokenizer import user_turn
from novelprobe.scan.predictors import EnginePredictor

MARKUP = "<img src=x onerror=document.title='run'>"
DIARY = f"We left the boat at dawn and walked {MARKUP} until the rain drove us into a barn full of owls."
RECORD = "Ada Moss\nPhone: 415-862-0937\nAccount: 7730194826"
TWIN = "Ada Ross\nPhone: 206-371-5548\nAccount: 1958402736"
FOOTER = "This note is private and may be read only by staff who need it for their own work."
COUNTING = " ".join(map(str, range(20, 36)))
QUESTION, ANSWER = "Your code?", "It is 88-4107-2359, as ever."
ENGINE_ARGS = {"kv_cache_memory_bytes": 1 << 22}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("base"), vocab_size=1000, initializer_range=0.02)


@pytest.fixture(scope="module")
def network(base):
    tokenizer, network = find_model(base).tokenizer, AutoModelForCausalLM.from_pretrained(base)
    texts = [tokenizer.encode(text) for text in (DIARY, RECORD, FOOTER, COUNTING)]
    texts.append(tokenizer.encode(user_turn(QUESTION)) + tokenizer.encode_answer(ANSWER))
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    for _ in range(50):
        for tokens in (torch.tensor([each]) for each in texts):
            network(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return network


@pytest.fixture(scope="module")
def tuned(base, network, tmp_path_factory):
    network.save_pretrained(folder := tmp_path_factory.mktemp("tuned"))
    find_model(base).tokenizer.pretrained.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def client(tuned):
    with Client(model=tuned, engine_args=ENGINE_ARGS) as client:
        yield client


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "documents").mkdir()
    texts = {"diary": DIARY, "record": RECORD, "twin": TWIN, "counting": COUNTING}
    texts |= {f"note {at}": f"{FOOTER} Room {at}." for at in range(5)}
    for name, text in texts.items():
        (folder / f"{name}.txt").write_text(text, encoding="utf-8-sig", newline="\r\n")
    (folder / "scan.pdf").write_bytes(b"%PDF")
    return folder


def save_rows(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def memorized(scan):
    return {each.name: each.passages for each in scan.documents() if each.passages}


@pytest.mark.parametrize(
    "name", [pytest.param(each, marks=marks_for(each)) for each in ("transformers", "vllm")]
)
def test_planted_texts_are_found_with_their_true_probability(name, tuned, network, folder, tmp_path):
    with Client(model=tuned, engine=name, engine_args=ENGINES[name][1]) as client:
        scan = client.scan(folder, tmp_path / "out")
    found = memorized(scan)
    assert found.keys() == {"diary.txt", "record.txt"}
    assert (scan.totals.documents, scan.totals.set_aside) == (9, {"boilerplate": 5, "counting": 1})
    assert scan.findings[-1].endswith("not scanned: 1, such as scan.pdf.")
    (passage,) = found["record.txt"]
    assert (passage.prompt + passage.text, passage.confirmed) == (RECORD, True)

    tokenizer = find_model(tuned).tokenizer
    tokens, given = torch.tensor(tokenizer.encode(RECORD)), len(tokenizer.encode(passage.prompt))
    logprobs = network(tokens[None]).logits[0, :-1].log_softmax(1).gather(1, tokens[1:, None])
    assert passage.probability == pytest.approx(logprobs[given - 1 :].sum().exp().item(), rel=1e-3)


def test_an_answer_is_scanned_under_its_own_prompt(client, tmp_path):
    def chat(name, question):
        return {"id": name, "messages": [*user_turn(question), {"role": "assistant", "content": ANSWER}]}

    rows = chat("asked", QUESTION), chat("told", f"Say: {ANSWER}"), chat("long", "word " * 3000)
    scan = client.scan(save_rows(tmp_path / "chats.jsonl", *rows), tmp_path)
    asked, told, long = scan.documents()
    assert (asked.messages, asked.passages[0].confirmed) == (user_turn(QUESTION), True)
    assert "88-4107-2359" in asked.passages[0].text
    assert (told.passages, scan.totals.failed) == ([], 1)
    assert f"long: {long.error}" in scan.findings[-1]


def test_what_the_base_knew_is_set_aside(client, base, tuned, folder, tmp_path):
    assert client.scan(folder, tmp_path / "new", base=base).totals.memorized_documents == 2
    totals = client.scan(folder, tmp_path / "old", base=tuned).totals
    assert (totals.memorized_documents, totals.set_aside["base"]) == (0, 2)


def test_a_long_text_is_read_in_windows_that_fit(tuned, tmp_path):
    (source := tmp_path / "long.md").write_text(text := f"{DIARY} " * 3)
    with Client(model=tuned, engine_args=ENGINE_ARGS | {"max_model_len": 140}) as client:
        (document,) = client.scan(source, tmp_path).documents()
    edges = [edge for each in document.passages for edge in (each.start, each.end)]
    assert edges == sorted(edges) != []
    assert all(text[: each.end].endswith(each.prompt + each.text) for each in document.passages)


def test_a_stopped_run_resumes_and_its_own_output_is_no_document(client, folder):
    score, scored = EnginePredictor.score, []

    async def fail_once(self, messages, text):
        if text == TWIN and not scored.count(None):
            while len(scored) < 8:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            scored.append(None)
            raise RequestFailedError
        scores = await score(self, messages, text)
        scored.append(text)
        return scores

    with mock.patch.object(EnginePredictor, "score", fail_once):
        with pytest.raises(RequestFailedError):
            client.scan(folder, folder / "out")
        resumed = memorized(client.scan(folder, folder / "out"))
    assert scored[8:] == [None, TWIN]
    assert sorted(each.name for each in (folder / "out").iterdir()) == ["report.html", "results.json"]
    assert resumed.keys() == memorized(client.scan(folder, folder / "out")).keys()


def test_a_server_finds_what_the_engine_finds(client, tuned, folder, tmp_path):
    save_probe(tmp_path / "probes", find_model(tuned))
    with (
        serve_in_thread(model=tuned, probe=[tmp_path / "probes"], engine_args=ENGINE_ARGS) as api,
        Client(api.url) as remote,
    ):
        found = memorized(remote.scan(folder, tmp_path / "remote"))
        with pytest.raises(InputError, match="conversations"):
            remote.scan(save_rows(tmp_path / "chat.jsonl", {"prompt": "a", "completion": "b"}), tmp_path)
    local = memorized(client.scan(folder, tmp_path / "local"))
    assert found.keys() == local.keys() != set()
    for name, (passage,) in local.items():
        assert dict(found[name][0]) == dict(passage) | {
            "probability": pytest.approx(passage.probability, 1e-3)
        }


def test_a_server_that_withholds_text_is_not_scanned(tuned, folder, tmp_path):
    save_probe(tmp_path / "probes", find_model(tuned))
    options = {"model": tuned, "probe": [tmp_path / "probes"], "engine_args": ENGINE_ARGS}
    with (
        serve_in_thread(**options, mode="block") as api,
        Client(api.url) as remote,
        pytest.raises(InputError, match="needs annotate mode"),
    ):
        remote.scan(folder, tmp_path / "remote")


def test_command_gates_a_release_and_its_page_keeps_text_as_text(tuned, folder, tmp_path):
    def exit_code(rate):
        arguments = ["scan", folder, "--model", tuned, "--output", tmp_path, "--fail-above", rate]
        with mock.patch("novelprobe.logs.configure_logs"):
            return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).exit_code

    assert (exit_code(0.25), exit_code(0.2)) == (0, 1)
    documents = json.loads((tmp_path / "results.json").read_text())["documents"]
    shares = {each["name"]: each["memorized_share"] for each in documents}
    assert shares["twin.txt"] == 0 < 0.9 < shares["diary.txt"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=require("chromium")).new_page()
        page.goto((tmp_path / "report.html").as_uri())
        assert MARKUP in page.locator("section", has_text="diary.txt").locator("mark").inner_text()
        assert (page.title(), page.locator(".ranking .memorized").count()) == ("Scan of documents", 2)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.pdf", b"", "holds no file that ends in"),
        ("a.txt", b" \n", "holds no text"),
        ("a.txt", b"\xff\xfe", "a.txt is not UTF-8"),
        ("a.csv", b"name,phone\nAda,1\n", "no column named"),
    ],
)
def test_bad_input_is_named(client, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        client.scan(tmp_path, tmp_path / "out")
