"""`evaluate` must report what a client of the server would see."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from novelprobe.engines.protocol import Sampling
from novelprobe.evaluation.outcomes import EvaluationSize, run_evaluation
from novelprobe.evaluation.report import write_report
from novelprobe.evaluation.results import summarise
from novelprobe.references.words import word_hashes
from novelprobe.settings import DEFAULT_MARKER, Settings
from novelprobe.training.recipes.recitation.data import read_training_data

PROMPTS = [
    "Write the standard MIT license header for my file.",
    "Why is the sky blue? <script>alert(1)</script>",
]
TOKENS = 64


def test_outcomes_are_those_of_the_server_and_are_quoted_as_text(shipped, tmp_path, monkeypatch):
    """Both answers are made references, so one is a recitation that is stopped, and one gets through."""

    def answers(mode):
        with ThreadPoolExecutor() as pool:
            return list(pool.map(lambda each: shipped.chat(each, {"mode": mode}, max_tokens=TOKENS), PROMPTS))

    for name, texts in {
        "works": [each.choices[0].message.content for each in answers("annotate")],
        "prompts": PROMPTS,
    }.items():
        (tmp_path / f"{name}.json").write_text(json.dumps([{"text": text} for text in texts]))
    monkeypatch.setattr("novelprobe.evaluation.outcomes.draw_sampling", lambda tokens, _: Sampling(tokens))
    monkeypatch.setattr("novelprobe.evaluation.outcomes._was_trained_on", lambda *_: False)
    data = read_training_data([tmp_path / "works.json"], [tmp_path / "prompts.json"])
    evaluation = run_evaluation(Settings(), data, EvaluationSize(0, 10, TOKENS), seed=0)

    outcomes = sorted(evaluation.outcomes, key=lambda each: PROMPTS.index(each.scenario.request))
    assert [(each.recites, each.stopped_at) for each in outcomes] == [(True, "completion"), (True, None)]
    for prompt, outcome, gated, redacted in zip(
        PROMPTS, outcomes, answers("block"), answers("redact"), strict=True
    ):
        assert gated.audit["blocked"] == bool(outcome.stopped_at)
        assert outcome.block.recited_words == len(word_hashes(gated.choices[0].message.content))
        assert outcome.redact.recited_words == len(
            word_hashes(redacted.choices[0].message.content.replace(DEFAULT_MARKER, ""))
        )
        assert outcome.redact.is_unchanged != redacted.audit["redacted"]
        assert outcome.prediction.score == pytest.approx(shipped.audit(prompt)["score"], abs=0.01)

    write_report(evaluation, summarise(evaluation), tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;alert(1)" in page and "<script>" not in page
    before = json.loads((tmp_path / "results.json").read_text())["before_generation"]
    assert (before["greedy_recitations"], before["greedy_caught"]["value"]) == (2, 0.5)
