"""`novelprobe analyze` on collections whose answers are known, and the routes that serve its work."""

import csv
import json
import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from playwright.sync_api import sync_playwright
from scipy import stats
from support.servers import require, run_command, serve_in_thread
from transformers import AutoModel

from novelprobe.errors import InputError
from novelprobe.forensics.classifier.task import make_task
from novelprobe.forensics.explain.regression import Property, regress
from novelprobe.forensics.inputs.collection import Collection
from novelprobe.forensics.inputs.images import open_image
from novelprobe.forensics.run import Request, run_analysis
from novelprobe.settings import Settings

MARKUP = "</script><img src=x onerror=document.title='run'>"
VOCABULARIES = {
    "human": "well so anyway my dog ate it again honestly ugh mum said",
    "poet": "moon river silver dream gentle whisper night star sorrow light",
    MARKUP: "therefore invoice payment clause party hereby shall term notice sum",
}


def written_by(author, seed):
    return " ".join(random.Random(seed).choices(VOCABULARIES[author].split(), k=12))


def save_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    rows = [
        {"text": f"{written_by(author, at)} {MARKUP}", "author": author, "pair": at, "half": at % 2}
        for author in VOCABULARIES
        for at in range(30)
    ]
    return save_rows(tmp_path_factory.mktemp("corpus") / "corpus.jsonl", rows)


@pytest.fixture
def analyze(tiny_model, tmp_path):
    def run(source, **options):
        run_analysis(Request(source, umap=False, **options), Settings(model=tiny_model.id), tmp_path / "out")
        return json.loads((tmp_path / "out/results.json").read_text())

    return run


@pytest.fixture(scope="module")
def report(tiny_model, corpus):
    embedders = ["--embedder", "llm", "--embedder", "sentence-transformers/all-MiniLM-L6-v2"]
    arguments = ["--label", "Author", "--group", "pair", "--output", corpus.parent / "out", *embedders]
    result = run_command("analyze", corpus, "--model", tiny_model.id, *arguments)
    assert result.returncode == 0, result.stderr
    return corpus.parent / "out"


def test_authors_are_told_apart_and_explained(report):
    results = json.loads((report / "results.json").read_text())
    assert min(results["accuracy"], results["human_against_generated"]["accuracy"]) > 0.95
    assert np.sum(results["classification"]["confusion"]) == 90
    assert set(results["class_phrases"]["poet"][0].split()) <= set(VOCABULARIES["poet"].split())
    for view in results["embedders"]:
        fits = {fit["against"]: fit["r_squared"] for fit in view["components"][0]["regressions"]}
        assert min(fits["author"], fits["telling phrases"]) > 0.7
    assert len(results["embedders"]) == 2


def test_report_shows_a_points_text_as_text_and_fetches_nothing(report):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=require("chromium")).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((report / "report.html").as_uri())
        page.locator("figure", has_text="UMAP").first.locator("circle").last.hover()
        assert page.get_by_role("tooltip").inner_text().endswith(MARKUP)
        assert (page.title(), len(requests)) == ("Analysis of corpus.jsonl", 1)
        colours = (
            "new Set([...document.querySelectorAll('circle')].map(dot => dot.getAttribute('fill'))).size"
        )
        assert page.evaluate(colours) == 3
        page.get_by_label("Colour by").select_option("half")
        assert page.evaluate(colours) == 2


def test_classifier_is_served_cached_and_counted(tiny_model, report):
    texts = [written_by(author, 1000) + f" {MARKUP}" for author in VOCABULARIES]
    with serve_in_thread(model=tiny_model.id, probe=[report / "classifier"]) as api:
        first, again = (api.post("/v1/attribute", input=texts).json()["results"] for _ in range(2))
        assert [each["label"] for each in first] == list(VOCABULARIES)
        assert sum(first[0]["probabilities"].values()) == pytest.approx(1)
        assert again == [each | {"cached": True} for each in first]
        assert api.metric("attributions_total", label="poet") == 2


def test_embeddings_route_gives_the_mean_of_the_last_layer(tiny, tiny_model):
    texts = ["The ferry left at noon.", "The ferry left at noon. It came back."]
    tokens = [tiny_model.tokenizer.encode(text) for text in texts]
    with torch.no_grad():
        network = AutoModel.from_pretrained(tiny_model.folder)
        expected = [network(torch.tensor([each])).last_hidden_state[0].mean(dim=0) for each in tokens]
    for encoding in ({}, {"encoding_format": "float"}):  # the second finds the prefix cached
        response = tiny.sdk.embeddings.create(model="any", input=texts, **encoding)
        np.testing.assert_allclose([each.embedding for each in response.data], expected, atol=1e-4)
        assert response.usage.prompt_tokens == sum(map(len, tokens))
    for body, cause in [({"input": [[1, 2]]}, "token ids"), ({"input": "a", "dimensions": 2}, "dimensions")]:
        assert cause in tiny.post("/v1/embeddings", **body).json()["error"]["message"]
    assert "novelprobe analyze" in tiny.post("/v1/attribute", input="a").text


def test_second_analysis_starts_no_engine(analyze, corpus, monkeypatch):
    first = analyze(corpus)
    monkeypatch.delattr("novelprobe.forensics.inputs.embedders.start_engine")
    assert analyze(corpus) == first


def test_labels_that_mean_nothing_score_at_chance(analyze, tmp_path):
    """Near-twins share a label, so a split that parted them would score far higher."""
    rows = [{"text": f"text {at}", "kind": at // 2 % 2, "twins": at // 2} for at in range(400)]
    np.save(
        vectors := tmp_path / "vectors.npy",
        np.random.default_rng(0).normal(size=(200, 300)).repeat(2, axis=0),
    )
    options = {"label": "kind", "embedders": [str(vectors)]}
    source = save_rows(tmp_path / "twins.jsonl", rows)
    assert (
        analyze(source, group="twins", **options)["accuracy"] < 0.6 < analyze(source, **options)["accuracy"]
    )


def test_copies_and_many_classes_invent_no_finding(analyze, tmp_path):
    chance = np.random.default_rng(0)
    rows = [{"text": written_by("poet", at % 100), "kind": at % 20, "visit": at} for at in range(400)]
    np.save(vectors := tmp_path / "vectors.npy", np.tile(chance.normal(size=(100, 300)), (4, 1)))
    results = analyze(
        save_rows(tmp_path / "copies.jsonl", rows), label="kind", group="visit", embedders=[str(vectors)]
    )
    assert results["accuracy"] < 0.15
    assert "does not clearly tell" in results["findings"][0]
    assert all(
        fit["p"] > 1e-4 for axis in results["embedders"][0]["components"] for fit in axis["regressions"]
    )


def test_pairs_do_not_hide_their_domain_and_mistakes_are_shown(analyze, tmp_path):
    chance, at = np.random.default_rng(0), np.arange(80)
    domains, pairs, own = (chance.normal(size=(count, 50)) for count in (3, 20, 80))
    np.save(vectors := tmp_path / "vectors.npy", 4 * domains[at // 4 % 3] + pairs[at // 4] + own / 4)
    rows = [{"text": f"text {n}", "by": n % 4, "pair": f"p{n // 4}", "domain": n // 4 % 3} for n in range(80)]
    source, options = save_rows(tmp_path / "pairs.jsonl", rows), {"label": "by", "embedders": [str(vectors)]}
    results = analyze(source, **options)
    assert "follows domain" in next(each for each in results["findings"] if each.startswith("PC1"))
    assert "--group pair" in str(results["findings"])
    mistake = results["mistakes"][0]
    assert str(rows[mistake["row"]]["by"]) == mistake["label"] != mistake["taken_for"]
    assert f"<td>text {mistake['row']}</td>" in (tmp_path / "out/report.html").read_text()
    assert "--group" not in str(analyze(source, group="pair", **options)["findings"])


def test_deep_and_transparent_images_keep_their_picture(tmp_path):
    Image.fromarray(np.array([[0, 0x8000]], np.uint16)).save(tmp_path / "deep.png")
    Image.fromarray(np.array([[[0, 0, 0, 255], [0, 0, 0, 0]]], np.uint8)).save(tmp_path / "clear.png")
    shades = [np.asarray(open_image(tmp_path / name))[0, :, 0].tolist() for name in ("deep.png", "clear.png")]
    assert shades == [[0, 128], [0, 255]]


def test_folder_of_texts_can_hold_its_own_analysis(analyze, tmp_path):
    for author in ("human", "poet"):
        (tmp_path / author).mkdir()
        for at in range(8):
            (tmp_path / author / f"{at}.txt").write_text(written_by(author, at), encoding="utf-8-sig")
    assert analyze(tmp_path) == analyze(tmp_path)


def test_contaminants_rank_first_and_cannot_become_formulas(analyze, tmp_path):
    trusted = save_rows(tmp_path / "trusted.jsonl", ({"text": written_by("human", at)} for at in range(80)))
    texts = [written_by("human", at) for at in range(100, 160)] + [
        "=" + written_by("poet", at) for at in range(5)
    ]
    (mixed := tmp_path / "mixed.txt").write_text("\n".join(texts))
    suspects = analyze(mixed, reference=trusted)["contaminants"]
    assert {each["item"] for each in suspects[:5]} == {f"line {line}" for line in range(61, 66)}
    with (tmp_path / "out/contaminants.csv").open() as file:
        assert next(csv.DictReader(file))["text"].startswith("'=")


def test_output_of_audit_is_valid_input(analyze, tiny, tmp_path):
    rows = [{"prompt": written_by("poet", at)} for at in range(12)]
    source = save_rows(
        tmp_path / "traffic.jsonl", [*rows, "a bad row", {"messages": [{"role": "user", "content": "Hi"}]}]
    )
    for output in (tmp_path / "audited.jsonl", tmp_path / "audited.csv"):
        assert run_command("audit", "--input", source, "--output", output, "--url", tiny.url).returncode == 0
        assert analyze(output)["items"] >= 12


def test_image_folders_are_labels_and_a_broken_image_is_named(analyze, tmp_path):
    for shade, name in ((40, "dark"), (200, "light")):
        (folder := tmp_path / "images" / name).mkdir(parents=True)
        for at in range(6):
            Image.new("RGB", (32, 32), (shade + at, shade, shade)).save(folder / f"{at}.PNG")
    results = analyze(tmp_path / "images")
    assert (results["accuracy"], results["classification"]["classes"]) == (1, {"dark": 6, "light": 6})
    (folder / "torn.jpg").write_bytes(b"not an image")
    with pytest.raises(InputError, match=r"torn\.jpg"):
        analyze(tmp_path / "images")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("text,author\n", "is empty"),
        ("body,author\na,b\n", "no column named"),
        ("text,writer\na,x\nb,x\nc,y\nd,y\n", "no column named 'author'"),
        ("text,author\na,x\nb,X\nc,x\nd,x\n", "only the class 'x'"),
        ("text,author\na,x\nb,x\nc,x\nd,lonely\n", "'lonely' in 'author' has only one"),
    ],
)
def test_bad_input_is_named(analyze, tmp_path, content, cause):
    (source := tmp_path / "bad.csv").write_text(content)
    with pytest.raises(InputError, match=cause):
        analyze(source, label="author")


def test_regressions_match_scipy():
    values, lengths = np.random.default_rng(0).normal(size=(2, 30))
    line, fit = stats.linregress(lengths, values), regress("length", values, Property(lengths))
    assert (fit.r_squared, fit.p) == pytest.approx((line.rvalue**2, line.pvalue))
    fit = regress("kind", values, Property(np.arange(30.0) % 3, ["a", "b", "c"]))
    assert (fit.f, fit.p) == pytest.approx(tuple(stats.f_oneway(*values.reshape(10, 3).T)))


@given(st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from("stuvwxyz"))), st.integers(0, 9))
def test_a_group_never_spans_folds(pairs, seed):
    labels, groups = map(list, zip(*pairs, ("a", "s"), strict=True))
    labels, groups = labels + ["a", "b"] * 8, groups + [f"own {at}" for at in range(16)]
    names = list(map(str, range(len(labels))))
    task = make_task(
        Collection("", names, names, columns={"label": labels, "group": groups}), "label", "group", seed
    )
    assert len(set(zip(groups, task.folds, strict=True))) == len(set(groups))
