"""Verdicts beside those of a plain transformers server, over HTTP, on the same prompts."""

import sys

from benchmarks.harness import CLIENTS, NOVELPROBE, ONE_PASS, load, report, serving

WORKLOADS = ("short", "system")
WARM_UP = 2


def verdict_work(prompts):
    return {each: prompts.conversations(WARM_UP + 3 * CLIENTS, each) for each in WORKLOADS}


def verdicts(options, prompts):
    servers = {
        "novelprobe": [*NOVELPROBE, "serve", "--model", options.model],
        "plain transformers": [sys.executable, "-m", "benchmarks.plain_server", options.model],
    }
    work = verdict_work(prompts)
    for name, command in servers.items():
        with serving(command) as server:
            url = f"{server.url}/v1/audit"
            for workload, conversations in work.items():
                bodies = [{"messages": each, **ONE_PASS} for each in conversations]
                load(url, bodies[:WARM_UP])
                report(f"verdicts, {workload}: {name}", load(url, bodies[WARM_UP:]).per_second, "/s")
