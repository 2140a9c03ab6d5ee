import json

import pytest
from support.servers import run_here, serve_in_thread
from support.thinking import PASSAGE

from novelprobe.errors import InputError

SMALL_CACHE = ["--engine-args", '{"kv_cache_memory_bytes": 67108864}']


@pytest.fixture(scope="module")
def exported(tiny_settings):
    """Six findings with their text, of which the three with the highest scores are right."""
    with serve_in_thread(**tiny_settings, threshold=0, keep_text_seconds=600) as api:
        for prompt in PASSAGE.split()[:7]:
            api.audit(prompt)
        findings = sorted(api.http.get("/v1/findings").json()["data"][1:], key=lambda each: each["score"])
        for at, finding in enumerate(findings):
            api.post(f"/v1/findings/{finding['id']}/mark", mark="right" if at >= 3 else "wrong")
        return [json.loads(line) for line in api.http.get("/v1/findings/export").text.splitlines()]


def evaluate(folder, *exports, options=()):
    arguments = ["evaluate", "--experiment", "findings", "--output", folder, *options]
    for number, findings in enumerate(exports):
        (path := folder / f"{number}.jsonl").write_text("".join(json.dumps(each) + "\n" for each in findings))
        arguments += ["--benchmark", path]
    run_here(*arguments)
    return json.loads((folder / "results.json").read_text())


def test_marks_give_precision_by_threshold_without_text_or_model(exported, tmp_path):
    findings = [each | {"text": None} for each in exported]
    (table,) = evaluate(tmp_path, findings, options=["--model", "/no/such/model"])["tables"]
    assert (table["rows"][0]["right"], table["rows"][0]["precision"]["value"]) == (3, 0.5)
    for row in table["rows"][1:]:
        marks = [each["mark"] for each in findings if each["score"] >= row["threshold"]]
        assert (row["right"], row["wrong"]) == (marks.count("right"), marks.count("wrong"))
    assert "50.0%" in (tmp_path / "report.html").read_text()


def test_later_mark_stands_and_lower_thresholds_are_not_claimed(exported, tmp_path):
    later = [each | {"mark": "right", "score": 0.93, "threshold": 0.8} for each in exported]
    (table,) = evaluate(tmp_path, exported, later)["tables"]
    rows = [(row["threshold"], row["right"], row["wrong"]) for row in table["rows"]]
    assert rows == [(None, 6, 0), (0.9, 6, 0), (0.95, 0, 0), (0.99, 0, 0)]


def test_same_probes_give_kept_text_the_same_scores(exported, tiny_arguments, tmp_path):
    options = [*tiny_arguments, *SMALL_CACHE]
    recorded, again = evaluate(tmp_path, exported, options=options)["tables"]
    assert again["rows"][1:] == recorded["rows"][1:]
    assert len({row["right"] + row["wrong"] for row in again["rows"]}) > 1


def test_kept_answer_is_judged_again(exported, tiny_arguments, tmp_path):
    (tmp_path / "Heron.txt").write_text(PASSAGE)
    findings = [
        each
        | {
            "stage": "completion",
            "text": each["text"] | {"answer": PASSAGE if each["mark"] == "right" else "No."},
        }
        for each in exported
    ]
    findings[0]["text"]["truncated"] = True
    options = [*tiny_arguments, *SMALL_CACHE, "--references", tmp_path / "Heron.txt"]
    results = evaluate(tmp_path, findings, options=options)
    as_set = results["tables"][-1]["rows"][0]
    assert (as_set["right"], as_set["wrong"]) == (sum(each["mark"] == "right" for each in findings[1:]), 0)
    assert "5 of 6" in results["notes"][-1]


def test_file_that_cannot_be_measured_is_refused(exported, tmp_path):
    for findings, options, cause in (
        ([{"text": "A row of another benchmark", "label": 1}], [], "line 1 is not an exported finding"),
        ([], [], "marked right or wrong"),
        ([exported[0] | {"text": None}], ["--probe", tmp_path], "--keep-text-seconds"),
    ):
        with pytest.raises(InputError, match=cause):
            evaluate(tmp_path, findings, options=options)
