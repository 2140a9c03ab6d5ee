import csv
import json
import subprocess
import sys

import pytest
from support.servers import COMMAND, run_command, wait_until


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_help_does_not_import_torch():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True
    )
    assert "audit" in result.stdout
    assert "torch" not in result.stderr


def test_one_prompt_in_process_equals_the_servers_verdict(tiny, tiny_arguments):
    result = run_command("audit", "In process", *tiny_arguments)
    assert json.loads(result.stdout)["score"] == pytest.approx(tiny.audit("In process")["score"], abs=1e-4)
    assert result.stderr.strip() == "Memorization rate: 0.0% (0 of 1)."


def test_standard_input_is_one_prompt_a_line(tiny):
    result = run_command("audit", "--url", tiny.url, "--fail-above", "0", input="one\n\ntwo\n")
    assert [json.loads(line)["prompt"] for line in result.stdout.splitlines()] == ["one", "two"]
    assert result.returncode == 0


def test_rate_above_the_limit_fails(tiny_arguments):
    result = run_command("audit", "Anything", *tiny_arguments, "--threshold", "0", "--fail-above", "0.5")
    assert (result.returncode, result.stderr.splitlines()[-1]) == (1, "Memorization rate: 100.0% (1 of 1).")


def test_csv_keeps_its_columns_and_rows_and_runs_no_formula(tiny, tmp_path):
    source, output = tmp_path / "in.csv", tmp_path / "out.csv"
    source.write_text(
        f"Prompt;score;Completion\n=1+1;-5;@me\n;2;\n{'a ' * 5000};3;\nlast;4;done\n", encoding="utf-8-sig"
    )
    result = run_command("audit", "--input", source, "--output", output, "--url", tiny.url)
    rows = read_csv(output)
    assert [row["score"] for row in rows] == ["-5", "2", "3", "4"]
    assert (rows[0]["Prompt"], rows[0]["Completion"], rows[0]["audit_stage"]) == (
        "'=1+1",
        "'@me",
        "completion",
    )
    assert [row["audit_verdict"] for row in rows] == ["novel", "", "", "novel"]
    assert "Line 3: the prompt is empty" in result.stderr
    assert "context holds" in rows[2]["audit_error"]
    assert "(0 of 2). Bad rows: 2." in result.stderr


def test_killed_run_resumes_without_loss_or_repeats(tiny, tmp_path):
    source, output = tmp_path / "in.jsonl", tmp_path / "out.csv"
    source.write_text("".join(json.dumps({"id": n, "prompt": f"Resume {n}"}) + "\n" for n in range(1500)))
    arguments = ["audit", "--input", str(source), "--output", str(output), "--url", tiny.url]
    with subprocess.Popen([*COMMAND, *arguments]) as process:
        wait_until((tmp_path / "out.csv.checkpoint").exists)
        process.kill()
    with (tmp_path / "out.csv.partial").open("a") as partial:
        partial.write("a row cut sho")
    wait_until(lambda: not tiny.service.capacity.taken)
    before = tiny.metric("audits_total")

    assert "(0 of 1500)" in run_command(*arguments).stderr
    assert [row["id"] for row in read_csv(output)] == list(map(str, range(1500)))
    assert tiny.metric("audits_total") - before < 1500
    assert sorted(each.name for each in tmp_path.iterdir()) == ["in.jsonl", "out.csv"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--input", "missing.csv"], "Cannot read missing.csv"),
        (["--input", "in.csv", "--column", "body"], "no column named 'body'"),
        (["--input", "in.csv", "--output", "in.csv"], "would replace"),
        (["text", "--threshold", "0.5"], "cannot go with --url"),
    ],
)
def test_bad_command_names_its_cause(tiny, tmp_path, arguments, cause):
    (tmp_path / "in.csv").write_text("prompt\nHello\n")
    result = run_command("audit", *arguments, "--url", tiny.url, cwd=tmp_path)
    assert result.returncode == 2
    assert cause in result.stderr


def test_a_table_is_never_mistaken_for_a_prompt(tiny, tmp_path):
    (table := tmp_path / "rows.csv").write_text("id,Prompt\n1,Hello\n")
    assert "--input" in run_command("audit", table, "--url", tiny.url).stderr
    for piped in (table.read_text(), '{"prompt": "Hello"}'):
        assert "--format" in run_command("audit", "--url", tiny.url, input=piped).stderr
    assert "Only the prompts were judged" in run_command("audit", "--input", table, "--url", tiny.url).stderr
