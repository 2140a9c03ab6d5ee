"""One key overloads two replicas while clients stall and Redis fails. Then it checks the books."""

import argparse
import asyncio
import json
import signal
import socket
import statistics
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.harness import NOVELPROBE, Prompts, Server, free_port, load, redis_command, running
from benchmarks.soak_clients import (
    CHAT,
    CLIENT_TIMEOUT,
    WORK,
    Clients,
    address,
    chat,
    endless,
    raw_request,
    text_of,
)
from novelprobe.api.server import EXIT_SECONDS
from novelprobe.settings import DEFAULT_MODEL

PLACES = 8
CLIENTS = {"flood": 4 * PLACES, "steady": 3}  # the first has twice as many as the two replicas take
STALLS = (0, 20, -3, None)  # bytes sent: nothing, half a header, half a body, and a stream's whole request
KEYS = """
[[keys]]
key = "flood"
name = "flood"
max_concurrency = 14

[[keys]]
key = "steady"
name = "steady"
max_concurrency = 100
tokens_per_minute = 100_000_000
"""
DRAIN_SECONDS = 5
# In float32, an answer does not depend on its batch. The cache is small enough to fill, so memory levels off.
ENGINE_ARGS = {"dtype": "float32", "kv_cache_memory_bytes": 1 << 29}
GROWTH_ALLOWED = 1.03


@contextmanager
def replica(command, log):
    port = free_port()
    with log.open("w") as output, running([*command, "--port", port], stderr=output) as process:
        while '"Serving"' not in log.read_text():
            if process.poll() is not None:
                raise SystemExit(log.read_text())
            time.sleep(0.1)
        yield Server(f"http://127.0.0.1:{port}", process, 0, log.read_text())


async def upset_redis(port, deadline, pause):
    while time.monotonic() < deadline:
        with running(redis_command(port)) as redis:
            for event in (signal.SIGSTOP, signal.SIGCONT, signal.SIGKILL):
                await asyncio.sleep(min(pause, max(deadline - time.monotonic(), 0)))
                redis.send_signal(event)
        await asyncio.sleep(3)


async def soak(servers, clients, port, seconds):
    deadline, memory = time.monotonic() + seconds, []
    work = asyncio.gather(
        upset_redis(port, deadline, min(10, seconds / 5)),
        *(each.run(f"{key}{n}", deadline) for key, each in clients.items() for n in range(CLIENTS[key])),
        *(clients["flood"].stall(server.url, length, deadline) for server in servers for length in STALLS),
    )
    while not work.done():
        if time.monotonic() < deadline:
            memory.append(sum(server.memory() for server in servers))
        await asyncio.wait([work], timeout=1)
    work.result()
    return memory


def read_metrics(servers):
    totals = Counter()
    for server in servers:
        for family in text_string_to_metric_families(httpx.get(f"{server.url}/metrics").text):
            for sample in family.samples:
                totals[sample.name.removeprefix("novelprobe_")] += sample.value
    return totals


def read_logs(folder):
    lines = [line for log in folder.glob("*.log") for line in log.read_text().splitlines()]
    return [json.loads(line) for line in lines if line.startswith("{")]


def stop(server):
    """SIGTERM, with an unread stream and half a body under way."""
    with ExitStack() as stack:
        for length in STALLS:
            connection = stack.enter_context(socket.create_connection(address(server.url)))
            connection.sendall(raw_request("steady", endless("Go on"))[:length])
        time.sleep(1)
        started = time.monotonic()
        server.process.terminate()
        return server.process.wait(300), round(time.monotonic() - started, 1)


def check_books(clients, logs, metrics):
    statuses = {line["request_id"]: line["status"] for line in logs if line["event"] == "request"}
    findings = Counter((line["request_id"], line["key"]) for line in logs if line["event"] == "finding")
    flagged = [(request_id, key) for key, each in clients.items() for request_id in each.flagged]
    errors = sum(status >= 400 and status != 499 for status in statuses.values())
    outages = sum(line["event"].startswith("Redis is unavailable") for line in logs)
    flood, steady = clients["flood"].seen, clients["steady"].seen
    print(f"Flood: {dict(flood)}\nSteady: {dict(steady)}")
    return {
        "no answer was wrong, and each stalled client was dropped": not flood["wrong"] + steady["wrong"],
        "only the flooding key was refused": flood["refused"]
        and steady["answered"]
        and not steady["refused"],
        f"each of {len(flagged)} flagged requests has one finding in the logs": flagged
        and all(findings[each] == 1 for each in flagged),
        "the logs have the status that each client saw": all(
            each.statuses.items() <= statuses.items() for each in clients.values()
        ),
        "the metrics agree with the logs": (metrics["errors_total"], metrics["requests_aborted_total"])
        == (errors, Counter(statuses.values())[499]),
        "no work is left": not metrics["num_requests_running"] + metrics["num_requests_waiting"],
        f"Redis was lost ({outages} log lines)": outages,
        "no error was logged": not any(line["level"] == "error" for line in logs),
    }


def main(options, folder):
    (folder / "keys.toml").write_text(KEYS)
    (folder / "Ledger.txt").write_text(WORK)
    port = free_port()
    command = [
        *(*NOVELPROBE, "serve", "--model", options.model, "--redis-url", f"redis://127.0.0.1:{port}"),
        *("--keys-file", folder / "keys.toml", "--references", folder / "Ledger.txt", "--max-queue", PLACES),
        *("--client-timeout", CLIENT_TIMEOUT, "--drain-timeout", DRAIN_SECONDS),
        *("--engine-args", json.dumps(ENGINE_ARGS)),
    ]
    with replica(command, folder / "a.log") as first, replica(command, folder / "b.log") as second:
        servers, known = [first, second], {}
        for prompt in Prompts(options.prompts, seed=0).take(20):
            (answer,) = load(first.url + CHAT, [chat(prompt)], key="steady").answers
            known[prompt] = {"text": text_of(answer), "score": answer["audit"]["scores"]["verbatim"]}
        clients = {key: Clients(key, [server.url for server in servers], known) for key in CLIENTS}
        memory = asyncio.run(soak(servers, clients, port, options.seconds))
        time.sleep(3)
        checks = check_books(clients, read_logs(folder), read_metrics(servers))
        exits, bound = list(map(stop, servers)), DRAIN_SECONDS + EXIT_SECONDS
        checks[f"SIGTERM ends each within {bound} s; (code, seconds): {exits}"] = all(
            code == 0 and seconds < bound for code, seconds in exits
        )

    quarter = len(memory) // 4
    third, last = (statistics.median(memory[each * quarter :][:quarter]) / 1e9 for each in (2, 3))
    checks[f"memory levels off: {third:.2f} GB in the third quarter, then {last:.2f}"] = (
        last <= GROWTH_ALLOWED * third
    )
    for name, holds in checks.items():
        print("ok    " if holds else "FAILED", name)
    if not all(checks.values()):
        raise SystemExit("The soak failed.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--prompts", type=Path, required=True)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--seconds", type=int, default=600)
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args(), Path(scratch))
