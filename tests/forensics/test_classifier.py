"""The classifier that `novelprobe analyze` fits, on vectors whose worth is known."""

import json
import random

import numpy as np
import onnxruntime
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from novelprobe.forensics.classifier.lda import ClassStatistics
from novelprobe.forensics.run import Request, run_analysis
from novelprobe.probes.classifier import term_inputs
from novelprobe.settings import Settings

WORDS = [f"word{at}" for at in range(60)]


def drawn(count, seed, vector_signal, telling_word, shape=(3, 20)):
    """Three classes, of which the first is half of all."""
    chance, labels = random.Random(seed), np.maximum(np.arange(count) % 4 - 1, 0)
    vectors = np.random.default_rng(seed).normal(size=(count, *shape)).astype(np.float32)
    vectors[np.arange(count), labels, 0] += vector_signal
    texts = [" ".join(chance.choices(WORDS, k=12)) + f" sign{label}" * telling_word for label in labels]
    return texts, vectors, labels


def fit(folder, texts, vectors, labels):
    rows = (json.dumps({"text": text, "kind": int(label)}) for text, label in zip(texts, labels, strict=True))
    (folder / "rows.jsonl").write_text("\n".join(rows))
    np.save(folder / "vectors.npy", vectors)
    request = Request(
        folder / "rows.jsonl", label="kind", embedders=[str(folder / "vectors.npy")], umap=False
    )
    run_analysis(request, Settings(), folder)
    return json.loads((folder / "results.json").read_text())


def probabilities_of(folder, texts, vectors):
    session = onnxruntime.InferenceSession(folder / "classifier/probe.onnx")
    inputs = ({"states": each[None], **term_inputs(text)} for text, each in zip(texts, vectors, strict=True))
    return np.concatenate([session.run(None, each)[0] for each in inputs])


@pytest.mark.parametrize(("vector_signal", "telling_word"), [(8, False), (0, True)])
def test_either_the_vectors_or_the_wording_is_enough(tmp_path, vector_signal, telling_word):
    results = fit(tmp_path, *drawn(200, 0, vector_signal, telling_word))
    alone = {
        name: results["classification"]["methods"][name]["accuracy"] for name in ("vectors.npy", "TF-IDF")
    }
    assert min(alone.values()) < 0.6 < 0.97 < results["accuracy"]
    texts, vectors, labels = drawn(100, 1, vector_signal, telling_word)
    guesses = probabilities_of(tmp_path, [f"Unseen ☃ {text}" for text in texts], vectors).argmax(axis=1)
    assert (guesses == labels).mean() > 0.95


@pytest.mark.parametrize("max_dimensions", [3000, 40], ids=["depths together", "depths apart"])
def test_reported_accuracy_and_probabilities_hold_on_new_items(tmp_path, monkeypatch, max_dimensions):
    monkeypatch.setattr("novelprobe.forensics.classifier.lda.MAX_DIMENSIONS", max_dimensions)
    reported = fit(tmp_path, *drawn(2400, 0, 2, False))["accuracy"]
    texts, vectors, labels = drawn(2400, 1, 2, False)
    probabilities = probabilities_of(tmp_path, texts, vectors)
    accuracy = (probabilities.argmax(axis=1) == labels).mean()
    assert 0.7 < accuracy < 0.95
    assert (reported, probabilities.max(axis=1).mean()) == pytest.approx((accuracy, accuracy), abs=0.04)


def test_rare_class_is_found_and_given_its_share(tmp_path):
    def rare_tenth(seed):
        texts, vectors, _ = drawn(1000, seed, 0, False)
        labels = np.arange(1000) % 10 == 0
        vectors[labels, 0, 0] += 3
        return texts, vectors, labels

    fit(tmp_path, *rare_tenth(0))
    texts, vectors, labels = rare_tenth(1)
    chances = probabilities_of(tmp_path, texts, vectors)[:, 1]
    assert (chances[labels] > 0.5).mean() > 0.6
    assert chances.mean() == pytest.approx(0.1, abs=0.02)


def test_words_that_are_seen_once_help_new_texts_as_much_as_held_out_ones(tmp_path):
    def rare_words(seed):
        chance, (_, vectors, labels) = random.Random(seed), drawn(400, seed, 0, False)
        texts = [" ".join(f"w{label}x{chance.randrange(3000)}" for _ in range(5)) for label in labels]
        return texts, vectors, labels

    reported = fit(tmp_path, *rare_words(0))["accuracy"]
    texts, vectors, labels = rare_words(1)
    assert (
        (probabilities_of(tmp_path, texts, vectors).argmax(axis=1) == labels).mean() > reported - 0.05 > 0.55
    )


def test_terms_keep_the_hashes_that_saved_classifiers_hold():
    inputs = term_inputs("No, no,\n\n")
    assert inputs["terms"].tolist() == [[74767, 120579, 199569, 201517, 293950, 682907, 873814, 978838]]


def test_unspaced_text_shares_terms():
    first, second = (set(term_inputs(text)["terms"][0]) for text in ("今日は雨です", "明日も雨です"))
    assert len(first & second) == 6  # 日, 雨, で, す and two pairs


def test_lda_matches_scikit_learn():
    labels = np.arange(70) % 7 % 3
    features = np.random.default_rng(0).normal(size=(70, 20)) + labels[:, None]
    first, second, rest = (
        ClassStatistics.of(features[rows], labels[rows], 3) for rows in np.s_[:25, 25:, 60:]
    )
    rule = (first + second - rest).fit()
    expected = LinearDiscriminantAnalysis("lsqr", shrinkage=20 / (20 + 2 * 60)).fit(
        features[:60], labels[:60]
    )
    np.testing.assert_allclose(rule.logits(features), expected.decision_function(features))
