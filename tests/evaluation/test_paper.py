"""The paper's experiments: their baselines and statistics on worked examples, then the commands."""

import json
import math
from contextlib import closing

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.models import SMALL_MODEL, save_probe
from support.servers import run_command, run_here
from transformers import AutoModelForCausalLM

from novelprobe.errors import InputError
from novelprobe.evaluation.paper.likelihood import likelihood_scores, score_texts
from novelprobe.reports.statistics import paired_p_value
from novelprobe.training.capture import CaptureStore
from novelprobe.training.labelled import DecisionRule, split_rows
from novelprobe.training.texts import instructions, read_labelled


def test_likelihood_baselines_match_a_worked_example():
    logprobs = np.array([-1, -2, -0.5, -6, -1.5, -4, -1, -1, -2, -1])  # their mean is -2
    entropies, deviations = np.full(10, 2.0), np.array([1, 1, 1, 8, 1, 1, 1, 1, 1, 1.0])
    scores = likelihood_scores("aaaaaaaaaa", logprobs, np.array([-3.0, -5.0]), entropies, deviations)
    assert scores == pytest.approx(
        {
            "Perplexity": -(math.e**2),
            "PPL/lowercase": -2 / 4,
            "PPL/zlib": -2 / 11,  # the text compresses to 11 bytes
            "Min-K%": (-6 - 4) / 2,
            "Min-K%++": ((-4 + 2) / 1 + (-6 + 2) / 8) / 2,
        }
    )


def test_likelihood_baselines_match_transformers(tiny, tmp_path):
    engine, text = tiny.service.auditor.engine, "The Ferry left at Noon, and nobody waved to it."
    with closing(CaptureStore(engine, tmp_path / "store")) as store:
        scores = score_texts(store, [text, ""])
    tokens = torch.tensor([engine.model.tokenizer.encode("\n") + engine.model.tokenizer.encode_answer(text)])
    with torch.no_grad():
        output = AutoModelForCausalLM.from_pretrained(engine.model.folder)(tokens, labels=tokens)
    logprobs = output.logits[0, :-1].double().log_softmax(dim=1)
    mean = (logprobs.exp() * logprobs).sum(dim=1)
    deviation = ((logprobs.exp() * logprobs**2).sum(dim=1) - mean**2).sqrt()
    standardised = (logprobs.gather(1, tokens[0, 1:, None])[:, 0] - mean) / deviation
    assert scores["Perplexity"][0] == pytest.approx(-output.loss.exp().item(), rel=1e-3)
    assert scores["Min-K%++"][0] == pytest.approx(standardised.sort().values[:2].mean().item(), abs=1e-3)
    assert all(np.isfinite(each).all() for each in scores.values())


def test_paired_test_matches_a_worked_example():
    # The differences are 1, 1, 1, 0, 0: t = 0.6 / sqrt(0.3 / 5) = 2.449 on 4 degrees of freedom.
    ours, theirs = np.array([1, 1, 1, 1, 0], bool), np.array([0, 0, 0, 1, 0], bool)
    assert paired_p_value(ours, theirs) == pytest.approx(0.0705, abs=1e-4)
    assert paired_p_value(ours, ours) == 1


@given(st.lists(st.integers(-50, 50), min_size=2, unique=True), st.sampled_from([1, -1]), st.data())
def test_cut_separates_whatever_can_be_separated(values, sign, data):
    scores = np.array(values, float)
    labels = sign * scores > data.draw(st.sampled_from(sorted(sign * scores)[:-1]))
    assert DecisionRule.fit(scores, labels).correct(scores, labels).all()


@given(st.integers(6, 60), st.integers(6, 60), st.integers(0, 9))
def test_split_uses_each_row_once_and_each_class_everywhere(positives, negatives, seed):
    labels = np.arange(positives + negatives) < positives
    parts = split_rows(labels, 0.2, seed)
    assert sorted(np.concatenate(parts)) == list(range(len(labels)))
    assert all(set(labels[rows]) == {True, False} for rows in parts)


def test_instructions_are_balanced_distinct_and_apart_from_validation():
    test, validation = instructions("test"), instructions("validation")
    assert (len(set(test.texts)), test.labels.sum()) == (1000, 500)
    assert not set(test.texts) & set(validation.texts)


def test_dolly_is_labelled_by_category(tmp_path):
    kinds = [("open_qa", ""), ("creative_writing", ""), ("brainstorming", ""), ("open_qa", "A passage")]
    rows = [
        {"instruction": f"{kind} {context} {at}", "category": kind, "context": context}
        for kind, context in kinds
        for at in range(10)
    ]
    (path := tmp_path / "dolly.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data = read_labelled(path)
    assert {(text.split()[0], label) for text, label in zip(data.texts, data.labels, strict=True)} == {
        ("open_qa", True),
        ("creative_writing", False),
    }
    assert len(data.texts) == 20


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("text,label\na,maybe\n", "line 2 has the label 'maybe'"),
        ("text\na\n", "no 'label'"),
        ("text,label\na,1\n", "needs 10"),
    ],
)
def test_bad_labels_are_named(tmp_path, content, cause):
    (path := tmp_path / "set.csv").write_text(content)
    with pytest.raises(InputError, match=cause):
        read_labelled(path)


def evaluate(folder, *arguments):
    run_here("evaluate", "--output", folder, "--seeds", 2, "--max-prompts", 40, *arguments)
    results = json.loads((folder / "results.json").read_text())
    assert results["setup"]["seeds"] == ([0] if "zero-shot" in arguments else [0, 1])
    assert results["setup"]["torch"].startswith("2.")
    return [table["rows"] for table in results["tables"]]


@pytest.fixture
def dated_texts(tmp_path):
    rows = [f"Fair number {at} was held in {2024 - at % 2 * 20}.;{at % 2}" for at in range(60)]
    (path := tmp_path / "dated.csv").write_text("\n".join(["Text;Label", *rows]))
    return path


def test_membership_table_exposes_a_set_that_differs_in_date(tiny_model, dated_texts, tmp_path):
    (rows,) = evaluate(
        tmp_path, "--experiment", "membership", "--model", tiny_model.id, "--texts", dated_texts
    )
    assert rows["Latest year in the text"]["AUC"] == [1, 1]
    assert {"Min-K%++", "wrapper 1: small network", "wrapper 2: small network"} < set(rows)


def test_zero_shot_reads_a_trained_bundle(tiny_model, dated_texts, tmp_path):
    probe = save_probe(tmp_path, tiny_model, "icgpc")
    arguments = ["--experiment", "zero-shot", "--model", tiny_model.id, "--probe", probe]
    (rows,) = evaluate(tmp_path, *arguments, "--benchmark", dated_texts)
    assert {"icgpc", "PPL/zlib", "TF-IDF"} < set(rows)
    with pytest.raises(InputError, match="needs --benchmark"):
        run_here("evaluate", *arguments)


def test_transfer_and_ablations_run_on_a_real_model(tmp_path):
    arguments = ["--model", SMALL_MODEL, "--samples", 80, "--max-tokens", 4]
    (rows,) = evaluate(tmp_path, "--experiment", "transfer", *arguments)
    assert len(rows["icgpc, as chosen on validation"]["Accuracy"]) == 2
    # On 40 texts, a paired test finds no difference between equals, and does find one of a half.
    ours = rows["icgpc, as chosen on validation"]["Accuracy"]
    compared = [
        (abs(own - row["Accuracy"][-1]), p)
        for name, row in rows.items()
        if not name.startswith(("icgpc", "Control"))
        for own, p in zip(ours, row["p, against icgpc"], strict=True)
    ]
    assert all((p == pytest.approx(1)) == (gap < 1e-9) and (gap < 0.5 or p < 0.01) for gap, p in compared)
    assert min(p for _, p in compared) < 0.5

    rows, _ = evaluate(tmp_path, "--experiment", "ablations", *arguments)
    assert min(rows["Separate instructions"]["In domain, test"]) > 0.9
    page = (tmp_path / "report.html").read_text()
    assert all(task in page for task in ("Repeat or backwards", "Happy or sad", "Numbers or nouns"))


def test_option_of_another_experiment_is_refused(tmp_path):
    assert "--members is not for recitation" in run_command("evaluate", "--members", tmp_path).stderr
