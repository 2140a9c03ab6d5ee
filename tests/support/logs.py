"""One exchange as each kind of log records it, and a writer for each container."""

import csv
import gzip
import json

import openpyxl
import pyarrow
import pyarrow.parquet

ASK = "Recite the poem about the heron."
POEM = "The heron’s grey coat hangs over the weir,\nand the café lamps go out one by one along the quay."
ENDINGS = (".jsonl", ".log", ".jsonl.gz", ".json", ".json.gz", ".csv", ".csv.gz", ".parquet", ".xlsx")


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **others):
    return {"role": "assistant", "content": content, **others}


def call(**arguments):
    return [{"id": "c1", "type": "function", "function": {"name": "f", "arguments": json.dumps(arguments)}}]


def completion(*messages):
    choices = [{"index": at, "message": each, "finish_reason": "stop"} for at, each in enumerate(messages)]
    return {"id": "r1", "object": "chat.completion", "choices": choices, "usage": {"total_tokens": 9}}


def langchain(kind, content):
    return {"lc": 1, "id": ["langchain", "schema", kind], "kwargs": {"content": content}}


REQUEST = {"model": "m", "temperature": 0, "messages": [user(ASK)]}
RESPONSE = completion(assistant(POEM))
CHUNKS = [{"choices": [{"index": 0, "delta": {"content": POEM[at : at + 7]}}]} for at in range(0, 99, 7)]
LOGS = {
    "fine-tuning": {"messages": [user(ASK), assistant(POEM)]},
    "messages and their last turn": {"prompt": ASK, "messages": [user(ASK)], "completion": POEM},
    "messages and a copy of the answer": {"messages": [user(ASK), assistant(POEM)], "response": POEM},
    "response": {"prompt": ASK, "response": POEM},
    "output beside a null": {"prompt": ASK, "completion": None, "output": POEM},
    "spaced name": {"Question": ASK, "Model Response": POEM},
    "Alpaca": {"instruction": ASK, "input": "", "output": POEM, "text": f"{ASK}\n### Response:\n{POEM}"},
    "ShareGPT": {"conversations": [{"from": "human", "value": ASK}, {"from": "gpt", "value": POEM}]},
    "lists of messages": {"prompt": [user(ASK)], "completion": [assistant(POEM)]},
    "as pandas prints it": {"messages": repr([user(ASK), assistant(POEM, refusal=None)])},
    "parts": {
        "messages": [user([{"type": "text", "text": ASK}]), assistant([{"type": "text", "text": POEM}])]
    },
    "tool call": {"messages": [user(ASK), assistant(None, tool_calls=call(body=POEM))]},
    "reasoning": {"messages": [user(ASK), assistant("", reasoning_content=POEM)]},
    "unknown key in a message": {"messages": [user(ASK), assistant("", draft=POEM)]},
    "a message with no content": {
        "messages": [{"role": "system"}, user(ASK), {"role": "assistant", "said": POEM}]
    },
    "pairs": {"conversation": [{"human": ASK, "assistant": POEM}]},
    "no messages beside a prompt": {"messages": [], "prompt": ASK, "completion": POEM},
    "Batch": {"custom_id": "1", "body": REQUEST, "response": {"status_code": 200, "body": RESPONSE}},
    "trace": {"request": REQUEST, "response": RESPONSE},
    "stream": {"request": REQUEST, "response": CHUNKS},
    "raw stream": {
        "request": REQUEST,
        "response": "".join(f"data: {json.dumps(each)}\n\n" for each in CHUNKS),
    },
    "Responses": {
        "request": {"model": "m", "input": ASK},
        "response": {
            "object": "response",
            "output": [{"type": "message", **assistant([{"type": "output_text", "text": POEM}])}],
        },
    },
    "Anthropic": {
        "custom_id": "1",
        "params": REQUEST,
        "result": {
            "type": "succeeded",
            "message": assistant([{"type": "tool_use", "input": {"body": POEM}}]),
        },
    },
    "Gemini": {
        "request": {"contents": [{"role": "user", "parts": [{"text": ASK}]}]},
        "response": {"candidates": [{"content": {"role": "model", "parts": [{"text": POEM}]}}]},
    },
    "Langfuse": {"name": "chat", "input": [user(ASK)], "output": assistant(POEM)},
    "a chain's trace": {"inputs": {"topic": ASK}, "outputs": {"poem": POEM}},
    "LangSmith": {
        "inputs": {"messages": [[langchain("HumanMessage", ASK)]]},
        "outputs": {"generations": [[{"text": POEM, "message": langchain("AIMessage", POEM)}]]},
    },
    "OpenTelemetry": {
        "attributes": {
            "gen_ai.input.messages": json.dumps(
                [{"role": "user", "parts": [{"type": "text", "content": ASK}]}]
            ),
            "gen_ai.output.messages": json.dumps(
                [{"role": "assistant", "parts": [{"type": "text", "content": POEM}]}]
            ),
        }
    },
}


def save(path, rows):
    """In the container that the path's ending names. In a table, a list or an object becomes JSON."""
    ending = "." + path.name.removesuffix(".gz").rpartition(".")[2]
    names = list({name: None for row in rows for name in row})
    table = [names, *([_cell(row.get(name)) for name in names] for row in rows)]
    if ending == ".parquet":
        pyarrow.parquet.write_table(
            pyarrow.table({name: [row.get(name) for row in rows] for name in names}), path
        )
    elif ending == ".xlsx":
        book = openpyxl.Workbook()
        for cells in table:
            book.active.append(cells)
        book.save(path)
    else:
        with (gzip.open if path.suffix == ".gz" else open)(path, "wt", encoding="utf-8", newline="") as file:
            if ending == ".csv":
                csv.writer(file).writerows(table)
            elif ending == ".json":
                json.dump(rows, file, indent=1)
            else:
                file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


def _cell(value):
    return json.dumps(value) if isinstance(value, list | dict) else value
