"""Times each feature through its own interface, at its usual size and at ten times that."""

import csv
import gzip
import json
import re
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import openpyxl
import psutil
import pyarrow as pa
import pyarrow.parquet

from benchmarks.harness import NOVELPROBE, chat_body, load, serving
from novelprobe.model.hosted import find_model
from novelprobe.model.tokenizer import user_turn

WORK = " ".join(f"The {each} keeper counts the lamps of the harbour." for each in ("old", "new", "last"))
COMPUTED_TOKENS = r"(?:prefill|decode)_tokens_total{.*} (.+)"
ROWS = 1000
STORY = "Write a very long story about a lighthouse."


class Features:
    """Each method prepares a job of `scale` times the usual size, and returns what is to be timed."""

    def __init__(self, url, options, prompts, folder):
        self._url, self._model, self._prompts, self._folder = url, options.model, prompts, folder
        self._endless = dict.fromkeys(find_model(options.model).end_tokens, -100)
        self._repeated = prompts.take(
            10
        )  # the cache answers these, so the command is timed and not the model

    def drafts(self, scale):
        bodies = [{"prompt": each, "probe": "lookahead"} for each in self._prompts.take(4 * scale)]
        return partial(load, f"{self._url}/v1/audit", bodies)

    def written_answer(self, scale):
        return self._post("/v1/audit", {"completion": self._text(1000 * scale)})

    def tools(self, scale):
        schema = {"properties": {"city": {"type": "string"}}, "required": ["city"]}
        tools = [
            {"type": "function", "function": {"name": f"tool_{number}", "parameters": schema}}
            for number in range(10 * scale)
        ]
        body = chat_body(self._model, user_turn("How is the weather in Oslo?"), 24)
        return self._post("/v1/chat/completions", body | {"tools": tools, "tool_choice": "required"})

    def responses(self, scale):
        turns = [{"role": "user", "content": self._text(200)} for _ in range(3 * scale)]
        body = {"model": self._model, "input": turns, "max_output_tokens": 16 * scale, "stream": True}
        return self._post("/v1/responses", body | {"temperature": 0})

    def redaction(self, scale):
        body = chat_body(self._model, user_turn(STORY), 50 * scale) | {"logit_bias": self._endless}
        return self._post("/v1/chat/completions", body | {"stream": True, "audit": {"mode": "redact"}})

    def scan(self, scale):
        documents = self._folder / f"documents-{scale}"
        documents.mkdir()
        for number in range(3 * scale):
            (documents / f"{number}.txt").write_text(self._text(1000))
        return self._command("scan", documents, "--output", self._folder / f"scan-{scale}")

    def findings(self, scale):
        """The store is filled by flagged requests, and the listing reads all of it."""
        batch = {"inputs": [{"completion": WORK}] * 1000}
        load(f"{self._url}/v1/audit/batch", [batch] * max(scale - 1, 1), clients=1)
        return lambda: httpx.get(f"{self._url}/v1/findings?user=nobody").raise_for_status()

    def log(self, scale, ending):
        source = self._folder / f"log-{scale}{ending}"
        rows = [{"prompt": each, "response": "I am not sure."} for each in self._repeated]
        WRITERS[ending](source, rows * (ROWS * scale // len(rows)))
        return self._command("audit", "--input", source, "--output", self._folder / f"{source.name}.jsonl")

    def _text(self, characters):
        text = ""
        while len(text) < characters:
            text += self._prompts.take(1)[0] + " "
        return text[:characters]

    def _post(self, route, body):
        return lambda: httpx.post(self._url + route, json=body, timeout=None).raise_for_status()

    def _command(self, *arguments):
        command = [*NOVELPROBE, *arguments, "--url", self._url]
        return partial(subprocess.run, command, check=True, capture_output=True)


def _write_csv(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])


def _write_excel(path, rows):
    book = openpyxl.Workbook()
    for cells in (rows[0], *(row.values() for row in rows)):
        book.active.append(list(cells))
    book.save(path)


def _write_chats(path, rows):
    chats = ([*user_turn(row["prompt"]), {"role": "assistant", "content": row["response"]}] for row in rows)
    with gzip.open(path, "wt") as file:
        file.writelines(json.dumps({"messages": each}) + "\n" for each in chats)


WRITERS = {
    ".csv": _write_csv,
    ".xlsx": _write_excel,
    ".parquet": lambda path, rows: pyarrow.parquet.write_table(pa.Table.from_pylist(rows), path),
    ".json": lambda path, rows: path.write_text(json.dumps(rows)),
    ".jsonl.gz": _write_chats,
}


def features(options, prompts):
    with tempfile.TemporaryDirectory() as folder:
        (work := Path(folder, "work.txt")).write_text(WORK)
        with serving([*NOVELPROBE, "serve", "--model", options.model, "--references", work]) as server:
            own = Features(server.url, options, prompts, Path(folder))
            jobs = [own.drafts, own.written_answer, own.tools, own.responses, own.redaction, own.scan]
            named = {job.__name__: job for job in (*jobs, own.findings)}
            named |= {f"log{ending}": partial(own.log, ending=ending) for ending in WRITERS}
            own.tools(1)()  # indexes the vocabulary
            print("| Feature | Usual: seconds, the event loop's, and tokens | Ten times that | Growth |")
            for name, job in named.items():
                usual, large = (_cost(job(scale), server) for scale in (1, 10))
                costs = " | ".join("{:.2f}, {:.2f}, {:.0f}".format(*each) for each in (usual, large))
                print(f"| {name} | {costs} | {large[0] / usual[0]:.1f}x |", flush=True)


def _cost(run, server):
    def counters():
        loop = psutil.Process(server.process.pid).threads()[0]
        computed = re.findall(COMPUTED_TOKENS, httpx.get(f"{server.url}/metrics").text)
        return np.array([time.perf_counter(), loop.user_time + loop.system_time, sum(map(float, computed))])

    before = counters()
    run()
    return counters() - before
