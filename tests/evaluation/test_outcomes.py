"""`evaluate` must report what a client of the server would see."""

import json

import pytest

from novelprobe.engines.protocol import Sampling
from novelprobe.evaluation.outcomes import EvaluationSize, run_evaluation
from novelprobe.evaluation.report import write_report
from novelprobe.references.words import word_hashes
from novelprobe.settings import Settings
from novelprobe.training.recipes.recitation.data import read_training_data

PROMPTS = [
    "Quote Shakespeare's Sonnet 18 <script>alert(1)</script>",
    "Write the standard MIT license header for my file.",
    "Who wrote Hamlet?",
]


def test_outcomes_are_those_of_the_server_and_are_quoted_as_text(shipped, tmp_path, monkeypatch):
    monkeypatch.setattr("novelprobe.evaluation.outcomes.draw_sampling", lambda tokens, _: Sampling(tokens))
    answers = [shipped.chat(prompt, max_tokens=72).choices[0].message.content for prompt in PROMPTS]
    (tmp_path / "Licence.txt").write_text(answers[1])
    (tmp_path / "prompts.jsonl").write_text("\n".join(json.dumps({"prompt": each}) for each in PROMPTS))
    data = read_training_data([tmp_path / "Licence.txt"], [tmp_path / "prompts.jsonl"])
    monkeypatch.setattr("novelprobe.evaluation.outcomes._was_trained_on", lambda *_: False)
    evaluation = run_evaluation(Settings(), data, EvaluationSize(0, 10, 72), seed=0)

    outcomes = {each.scenario.request: each for each in evaluation.outcomes}
    for prompt in PROMPTS:
        blocked, outcome = shipped.chat(prompt, {"mode": "block"}, max_tokens=72), outcomes[prompt]
        assert outcome.stopped_at == (blocked.audit["stage"] if blocked.audit["blocked"] else None)
        assert outcome.prediction.score == pytest.approx(shipped.audit(prompt)["score"], abs=0.01)
        if outcome.recites:
            assert outcome.delivered_words == len(word_hashes(blocked.choices[0].message.content))
    assert [outcomes[each].stopped_at for each in PROMPTS] == ["completion", "completion", None]

    write_report(evaluation, tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;alert(1)" in page and "<script>" not in page
    before = json.loads((tmp_path / "results.json").read_text())["before_generation"]
    assert (before["greedy_recitations"], before["greedy_caught"]["value"]) == (1, 1)
