"""What `novelprobe audit` would send for each kind of log. No server is needed."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.logs import ASK, LOGS, POEM, REQUEST, RESPONSE, assistant, call, completion, save, user

from novelprobe.bulk.columns import Columns
from novelprobe.bulk.source import Source
from novelprobe.errors import InputError
from novelprobe.files.conversations import read_prompts

JUDGED = {"messages": [user(ASK)], "completion": POEM}
PREDICTED = {"messages": [user(ASK)]}
ALONE = {"prompt": "", "completion": POEM}


def bodies_in(path, **named):
    source = Source(path, Columns(**named))
    return [source.bodies(row) for row in source.rows()]


@pytest.fixture
def sent(tmp_path):
    return lambda *rows, **named: bodies_in(save(tmp_path / "in.jsonl", rows), **named)


@pytest.mark.parametrize("ending", [".log", ".json.gz", ".csv", ".parquet", ".xlsx"])
@pytest.mark.parametrize("name", LOGS)
def test_every_log_in_every_container_gives_the_same_exchange(tmp_path, name, ending):
    assert bodies_in(save(tmp_path / f"in{ending}", [LOGS[name]])) == [[JUDGED]]


def test_alpaca_prompt_is_the_instruction_and_the_input(sent):
    row = {
        "instruction": "Fix this.",
        "input": "teh",
        "output": "the",
        "system": "Be brief.",
        "history": [["Hi", "Yes?"]],
    }
    opening = [{"role": "system", "content": "Be brief."}, user("Hi")]
    assert sent(row) == [
        [
            {"messages": opening, "completion": "Yes?"},
            {"messages": [*opening, assistant("Yes?"), user("Fix this.\n\nteh")], "completion": "the"},
        ]
    ]


def test_each_turn_is_judged_under_those_before_it_and_a_tools_result_is_supplied(sent):
    turns = [
        user(ASK),
        assistant("Looking.", tool_calls=call(query="heron")),
        {"role": "tool", "content": POEM},
    ]
    before = [user(ASK), assistant("Looking.\nheron"), user(POEM)]
    assert sent({"messages": [*turns, assistant(POEM), user("More")]}) == [
        [
            {"messages": before[:1], "completion": "Looking.\nheron"},
            {"messages": before, "completion": POEM},
            {"messages": [*before, assistant(POEM), user("More")]},
        ]
    ]


@pytest.mark.parametrize(
    "row",
    [
        {"request": REQUEST, "response": completion(assistant("No."), assistant(POEM))},
        {"prompt": ASK, "chosen": "No.", "rejected": POEM},
        {"prompt": ASK, "chosen": [user(ASK), assistant("No.")], "rejected": [user(ASK), assistant(POEM)]},
    ],
)
def test_every_alternative_answer_is_judged(sent, row):
    assert sent(row) == [[JUDGED | {"completion": "No."}, JUDGED]]


def test_batch_input_is_predicted_and_batch_output_is_judged(sent):
    assert sent({"custom_id": "1", "method": "POST", "url": "/v1/chat/completions", "body": REQUEST}) == [
        [PREDICTED]
    ]
    assert sent(
        {"custom_id": "1", "response": {"status_code": 200, "body": RESPONSE}, "error": None},
        {"custom_id": "2", "response": {"status_code": 429, "body": {"error": {"message": "Slow down"}}}},
        {"custom_id": "3", "response": None, "error": {"code": "batch_expired"}},
    ) == [[ALONE], "the logged request failed with status 429", "the logged request failed"]


def test_a_named_answer_is_never_the_prompt_too(sent):
    assert sent({"title": "Heron", "text": POEM}, answers=("text",)) == [[ALONE]]


def test_one_message_a_row(sent):
    assert sent(user(ASK), assistant(POEM)) == [[PREDICTED], [ALONE]]


@pytest.mark.parametrize("blank", [None, "", " ", "null", float("nan"), []])
def test_a_blank_answer_is_no_answer(sent, blank):
    assert sent({"prompt": ASK, "completion": blank}) == [[PREDICTED]]


def test_escapes_do_not_hide_an_answer(sent):
    answer = json.dumps({"poem": POEM})
    assert (
        sent({"prompt": ASK, "response": answer}, {"messages": [user(ASK), assistant(answer)]})
        == [[JUDGED]] * 2
    )


def test_json_that_someone_typed_stays_text(sent):
    prompt, answer = '{"name": "Ana"}', json.dumps({"content": "Hi", "poem": "None"})
    assert sent({"prompt": prompt, "completion": answer}) == [
        [{"messages": [user(prompt)], "completion": answer}]
    ]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"prompt": ASK, "response": "No.", "output": POEM}, "'response' or 'output' could be the answer"),
        ({"prompt": ASK, "gpt4": POEM}, "'gpt4' could be"),
        ({"prompt": ASK, "gpt4": "床前明月光，疑是地上霜。举头望明月，低头思故乡。" * 2}, "'gpt4' could be"),
        ({"prompt": ASK, "extra": {"lines": POEM.split("\n")}}, "'extra' could be"),
        ({"prompt": ASK, "text": POEM}, "'text' could be"),
        ({"question": ASK, "answer": "B", "gpt4": POEM}, "'answer' or 'gpt4' could be"),
        ({"prompt": ASK, "completion": "No.", "completion_2": POEM}, "'completion' or 'completion_2'"),
        ({"text": f"[INST] {ASK} [/INST] {POEM}"}, "'text' holds a whole chat"),
        ({"messages": [user(ASK), {"role": "narrator", "content": POEM}]}, "role is 'narrator'"),
        ({"messages": json.dumps([user(ASK), assistant(POEM)])[:-5]}, "not valid JSON"),
        ({"dialog": [ASK, POEM]}, "have no roles"),
        ({"id": 1, "data": {"asked": ASK}}, r"Its columns are \['id', 'data'\]"),
    ],
)
def test_text_that_could_go_unjudged_stops_the_run(sent, row, cause):
    with pytest.raises(InputError, match=cause):
        sent(row)


def test_options_settle_a_doubt(sent):
    row = {"prompt": ASK, "response": "No.", "output": POEM}
    assert sent(row, answers=("output",)) == sent(row, ignored=("response",)) == [[JUDGED]]
    assert sent(row, answers=("response", "output")) == [[JUDGED | {"completion": "No."}, JUDGED]]
    assert sent(row, ignored=("response", "output")) == [[PREDICTED]]
    assert sent({"data": {"q": ASK, "a": POEM}}, prompt=("data.q",), answers=("data.a",)) == [[JUDGED]]


@pytest.mark.parametrize(
    "content",
    ['Started\n{"prompt": "a", "response": "b"}', '12:00 INFO {"messages": []}', "id;question;answer\n1;a;b"],
)
def test_a_log_is_never_read_as_one_prompt_a_line(tmp_path, content):
    (tmp_path / "in.log").write_text(content)
    with pytest.raises(InputError, match="--format"):
        bodies_in(tmp_path / "in.log")


def test_training_reads_each_conversation_up_to_its_last_user_turn(tmp_path):
    history = [user("Hi"), assistant("Yes?"), user(ASK)]
    rows = [
        {"prompt": " As typed ", "context": "x", "response": POEM},
        {"prompt": ""},
        {"prompt": ASK, "messages": [*history, assistant(POEM)]},
    ]
    assert list(read_prompts(save(tmp_path / "in.jsonl", rows))) == [[user(" As typed ")], history]
    with pytest.raises(InputError, match="line 4: no text under 'prompt'"):
        list(read_prompts(save(tmp_path / "in.jsonl", [*rows, {"body": "x"}])))


KEYS = (
    "role content messages choices message delta parts text type "
    "tool_calls function arguments output body status_code error "
    "object lc id kwargs data model input generations other"
)
WORDS = st.sampled_from([None, 1, "", "user", "assistant", "response", "tool", "[", "data: {"])


def nested(leaves):
    return st.recursive(
        leaves,
        lambda inner: (
            st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4)
        ),
        max_leaves=10,
    )


@given(nested(WORDS), nested(WORDS))
def test_any_json_gives_valid_bodies_or_a_message(tmp_path_factory, prompt, answer):
    path = save(
        tmp_path_factory.getbasetemp() / "any.jsonl", [{"input": prompt, "output": answer}, {"prompt": ASK}]
    )
    bodies, _ = bodies_in(path)
    for body in [] if isinstance(bodies, str) else bodies:
        assert {turn["role"] for turn in body.get("messages", [])} <= {"system", "user", "assistant"}
        assert body.get("messages") or body["completion"]


@given(st.lists(st.tuples(st.sampled_from(KEYS.split()), st.booleans()), max_size=4))
def test_an_answer_is_sent_however_it_is_wrapped(tmp_path_factory, wrappers):
    answer = POEM
    for key, in_list in wrappers:
        answer = {key: [answer] if in_list else answer}
    path = save(
        tmp_path_factory.getbasetemp() / "wrapped.jsonl", [{"prompt": ASK, "output": answer}, {"prompt": ASK}]
    )
    bodies, _ = bodies_in(path)
    assert isinstance(bodies, str) or any(POEM in body.get("completion", "") for body in bodies), answer
