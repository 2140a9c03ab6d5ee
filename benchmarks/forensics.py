"""The forensics paper's tasks through `novelprobe analyze`, and its time on 50,000 saved embeddings."""

import argparse
import json
import random
import statistics
import subprocess
import time
from pathlib import Path

import numpy as np
from scipy.stats import ortho_group
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score

from benchmarks.harness import NOVELPROBE, report
from novelprobe.files.tables import read_rows
from novelprobe.learning.tfidf import TermFeatures
from novelprobe.training.recipes.recitation.splits import stable_hash

AUTHORS = ("human", "gpt-4", "claude-3-opus-20240229", "gemini-1.5-pro")  # one model from each maker
HIDDEN = 20
DRAWS = 10
LARGE = 50_000
TEXT_EMBEDDERS = ("llm", "FacebookAI/roberta-base", "sentence-transformers/all-MiniLM-L6-v2")
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def analyze(folder, source, *arguments, embedders=()):
    named = [part for name in embedders for part in ("--embedder", name)]
    command = [*NOVELPROBE, "analyze", source, "--output", folder, *named, *arguments]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return json.loads((folder / "results.json").read_text())


def save_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def chat_rows(options):
    return [row.cells for row in read_rows(options.data / "authorship/chat_models.jsonl")]


def report_methods(task, classification):
    for method, score in classification["methods"].items():
        report(f"{task}: {method}", 100 * score["accuracy"], "%")


def authors(options):
    four = save_rows(
        options.output / "four.jsonl", (row for row in chat_rows(options) if row["generator"] in AUTHORS)
    )
    arguments = ("--label", "generator", "--group", "pair_id", "--no-umap")
    everyone = options.data / "authorship/chat_models.jsonl"
    results = analyze(options.output / "six", everyone, *arguments, embedders=TEXT_EMBEDDERS)
    report_methods("human or generated", results["human_against_generated"])
    report_methods("six authors", results["classification"])
    results = analyze(options.output / "four", four, *arguments, embedders=TEXT_EMBEDDERS)
    report_methods("four authors", results["classification"])


def tfidf_vectors(rows):
    return TruncatedSVD(100, random_state=0).fit_transform(
        TermFeatures.of([row["text"] for row in rows]).features
    )


def news(options):
    source, baseline = options.data / "authorship/news.jsonl", options.output / "tfidf.npy"
    # Standardising would make every direction as large as the first, so the scale is hidden in a rotation.
    vectors = tfidf_vectors([row.cells for row in read_rows(source)])
    np.save(baseline, vectors @ ortho_group.rvs(vectors.shape[1], random_state=0))
    for view in analyze(options.output / "news", source, embedders=[MULTILINGUAL, baseline])["embedders"]:
        for column in ("language", "topic"):
            fits = {
                axis["name"]: fit["r_squared"]
                for axis in view["components"]
                for fit in axis["regressions"]
                if fit["against"] == column
            }
            best, name = max(fits, key=fits.get), view["embedder"][-20:]
            report(f"{name}: {column}, its best component, {best}", fits[best], "R2")
            report(f"{name}: {column}, on ten components", view["recovered"][column], "R2")


def contaminants(options):
    """The hidden texts come from the fifth of the pairs that the ranking's design never saw."""
    rows, folder = chat_rows(options), options.output / "contaminants"
    unseen = sorted({row["pair_id"] for row in rows if stable_hash(f"0:{row['pair_id']}") % 100 < 20})
    aucs, baseline = {"suspicion": [], "isolation": []}, []
    for draw in range(DRAWS):
        chance = random.Random(draw)
        pairs = chance.sample(unseen, HIDDEN)
        hidden = [
            chance.choice([row for row in rows if row["pair_id"] == pair and row["label"]]) for pair in pairs
        ]
        humans = [row for row in rows if not row["label"] and row["pair_id"] not in pairs]
        chance.shuffle(humans)
        trusted = save_rows(options.output / "trusted.jsonl", humans[::2])
        mixed = save_rows(options.output / "mixed.jsonl", humans[1::2] + hidden)
        analyze(folder, mixed, "--reference", trusted, "--no-umap")
        ranked = [row.cells for row in read_rows(folder / "contaminants.csv")]
        for score, found in aucs.items():
            found.append(
                roc_auc_score([int(row["label"]) for row in ranked], [float(row[score]) for row in ranked])
            )
        vectors, split = tfidf_vectors(humans[::2] + humans[1::2] + hidden), len(humans[::2])
        scores = (
            -IsolationForest(random_state=0).fit(vectors[:split, :30]).score_samples(vectors[split:, :30])
        )
        baseline.append(roc_auc_score(np.arange(len(scores)) >= len(scores) - HIDDEN, scores))
    for score, found in (aucs | {"isolation on TF-IDF": baseline}).items():
        report(
            f"hidden texts, by {score}",
            statistics.mean(found),
            f"AUC, deviation {statistics.stdev(found):.2f}",
        )


def images(options):
    results = analyze(options.output / "images", options.data / "images")
    report_methods("real or generated", results["classification"])


def speed(options):
    """Real texts, made distinct, with random vectors in the default embedder's shape."""
    rows, vectors = chat_rows(options), options.output / "large.npy"
    texts = (rows[at % len(rows)] | {"text": f"{at}. {rows[at % len(rows)]['text']}"} for at in range(LARGE))
    source = save_rows(options.output / "large.jsonl", texts)
    np.save(vectors, np.random.default_rng(0).standard_normal((LARGE, 8, 960), np.float32))
    started = time.perf_counter()
    analyze(options.output / "large", source, "--label", "generator", "--no-umap", embedders=[vectors])
    report(f"{LARGE:,} saved embeddings, six labels", time.perf_counter() - started, "s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (authors, news, contaminants, images, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds authorship/ and images/")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    for name in options.only:
        parts[name](options)
