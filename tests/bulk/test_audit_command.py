import csv
import json
import signal
import subprocess
import sys

import pytest
from support.logs import ASK, LOGS, POEM, assistant, completion, save, user
from support.servers import COMMAND, run_command, serve_in_thread, wait_until

from novelprobe import Client


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_help_imports_no_heavy_library():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True
    )
    assert "audit" in result.stdout
    assert [name for name in ("torch", "pyarrow", "openpyxl") if name in result.stderr] == []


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
    assert "Line 3: the row has no text" in result.stderr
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
    wait_until(lambda: not tiny.service.admission.taken)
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
        (["--input", "in.csv", "--output", "out.xlsx"], "cannot be a .xlsx file"),
        (["--input", "in.csv", "--completion-column", "said"], "no column named 'said'"),
        (["--input", "in.csv", "--column", "prompt", "--completion-column", "Prompt"], "named twice"),
        (["text", "--threshold", "0.5"], "'threshold' is the server's to set, and cannot go with a URL"),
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
    assert "Answer: none" in run_command("audit", "--input", table, "--url", tiny.url).stderr


@pytest.fixture(scope="module")
def audit_log(tiny_settings, tmp_path_factory):
    """Audits rows on a server that knows the poem."""
    folder = tmp_path_factory.mktemp("logs")
    (folder / "Heron.txt").write_text(POEM, encoding="utf-8")
    with serve_in_thread(**tiny_settings, references=[folder / "Heron.txt"]) as api:

        def run(rows, *arguments):
            source = save(folder / "in.jsonl", rows)
            result = run_command("audit", "--input", source, "--url", api.url, *arguments)
            return result, list(map(json.loads, result.stdout.splitlines()))

        yield run


def test_a_recitation_is_found_in_every_kind_of_log(audit_log):
    result, rows = audit_log(list(LOGS.values()), "--fail-above", "0.99")
    assert [row["verdict"] for row in rows] == ["memorized"] * len(LOGS)
    assert result.returncode == 1


def test_text_is_judged_with_no_prompt(audit_log):
    result, (row,) = audit_log([{"title": "Heron", "text": POEM}], "--completion-column", "text")
    assert result.stderr.startswith("Prompt: none. Answer: 'text'.")
    assert row["spans"][0]["source"] == "Heron"


def test_predictions_do_not_dilute_judged_rows(audit_log):
    result, _ = audit_log([{"prompt": ASK, "response": POEM}, *[{"prompt": ASK}] * 9], "--fail-above", "0.5")
    first, *_, last = result.stderr.splitlines()
    assert (
        first == "Prompt: 'prompt'. Answer: 'response'. Rows to judge: 1. Rows to predict from the prompt: 9."
    )
    assert (result.returncode, last) == (
        1,
        "Memorization rate: 100.0% (1 of 1) judged, 0.0% (0 of 9) predicted.",
    )


def test_a_conversation_gets_its_worst_turns_verdict(audit_log):
    too_long = [user("a " * 5000), assistant("Yes.")]
    result, rows = audit_log(
        [
            {"messages": [user(ASK), assistant(POEM), user("Thanks"), assistant("Bye.")]},
            {"messages": [user(ASK), {"role": "tool", "content": POEM}, assistant(POEM)]},
            {"messages": [user(ASK), assistant(POEM), *too_long]},
            {"messages": [user(ASK), assistant("No."), *too_long]},
        ]
    )
    assert [row["verdict"] for row in rows] == ["memorized", "novel", "memorized", None]
    assert [each["verdict"] for each in rows[0]["turn_audits"]] == ["memorized", "novel"]
    assert "(2 of 3). Bad rows: 2." in result.stderr


def test_a_failed_request_is_outside_the_rate(audit_log):
    responses = [{"status_code": 200, "body": completion(assistant(POEM))}, {"status_code": 429, "body": {}}]
    result, rows = audit_log([{"custom_id": "a", "response": each} for each in responses])
    assert "status 429" in rows[1]["error"]
    assert "100.0% (1 of 1). Bad rows: 1." in result.stderr


def test_an_answer_longer_than_the_context_is_judged_to_its_end(audit_log):
    _, (row,) = audit_log([{"prompt": ASK, "completion": "a " * 5000 + POEM}])
    assert (row["error"], row["verdict"]) == (None, "memorized")


def test_a_second_run_with_the_same_output_refuses(tiny, tmp_path):
    source = save(tmp_path / "in.jsonl", [{"prompt": f"Twice {n}"} for n in range(600)])
    arguments = ["audit", "--input", str(source), "--output", str(tmp_path / "out.csv"), "--url", tiny.url]
    with subprocess.Popen([*COMMAND, *arguments]) as first:
        wait_until((tmp_path / "out.csv.partial").exists)
        first.send_signal(signal.SIGSTOP)
        try:
            second = run_command(*arguments)
        finally:
            first.send_signal(signal.SIGCONT)
    assert (first.returncode, second.returncode) == (0, 2)
    assert "Another run is writing" in second.stderr
    assert len(read_csv(tmp_path / "out.csv")) == 600


@pytest.mark.parametrize("checkpoint", [b"", b"[]", b'{"size": 3}', b"\xff"])
def test_a_damaged_checkpoint_starts_again(tiny, tmp_path, checkpoint):
    source, output = save(tmp_path / "in.jsonl", [{"prompt": "Again"}]), tmp_path / "out.csv"
    (tmp_path / "out.csv.partial").write_text("stale\n")
    (tmp_path / "out.csv.checkpoint").write_bytes(checkpoint)
    assert run_command("audit", "--input", source, "--output", output, "--url", tiny.url).returncode == 0
    assert [row["prompt"] for row in read_csv(output)] == ["Again"]


def test_an_allowed_recitation_is_reported_and_fails_nothing(tiny_settings, tmp_path):
    other = "The ferryman kept a ledger of every boat that crossed the estuary before the winter tides came."
    for name, text in (("Heron.txt", POEM), ("Ledger.txt", other)):
        (tmp_path / name).write_text(text, encoding="utf-8")
    licensed = [user(ASK), assistant(POEM)]
    rows = [{"messages": licensed}, {"messages": [*licensed, user("More"), assistant(other)]}]
    with Client(
        **tiny_settings, references=list(tmp_path.iterdir()), allow=[tmp_path / "Heron.txt"]
    ) as client:
        tally = client.audit_file(save(tmp_path / "in.jsonl", rows), tmp_path / "out.jsonl")
    assert tally.summary() == "Memorization rate: 50.0% (1 of 2). Allowed recitations: 1."
    audited = map(json.loads, (tmp_path / "out.jsonl").read_text(encoding="utf-8").splitlines())
    assert [(row["verdict"], row["spans"][0]["allowed"]) for row in audited] == [
        ("memorized", True),
        ("memorized", False),
    ]
