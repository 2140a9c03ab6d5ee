"""Starts servers on loopback, and loads them with a fixed number of clients."""

import asyncio
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass

import aiohttp
import httpx
import psutil

from novelprobe.files.tables import read_texts

CLIENTS = 16
NEW_TOKENS = 32
ONE_PASS = {"probe": "verbatim"}  # the draft is timed apart, by the lookahead part
NOVELPROBE = [sys.executable, "-m", "novelprobe"]
SYSTEM_PROMPT = "You are the help desk of a town library. Follow these rules. " + " ".join(
    f"When a visitor asks about {subject}, answer in plain words and say where to read more."
    for subject in (
        "travel",
        "history",
        "cooking",
        "sport",
        "science",
        "music",
        "money",
        "health",
        "gardens",
        "law",
    )
)


@dataclass
class Server:
    url: str
    process: subprocess.Popen
    start_seconds: float
    start_log: str

    def memory(self):
        return psutil.Process(self.process.pid).memory_info().rss


def device():
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def fastest_dtype():
    import torch

    has = torch.cpu.get_capabilities()
    return "bfloat16" if device() == "cuda" or has.get("avx512_bf16") or has.get("amx_bf16") else "float32"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def serving(command, health="/healthz", environment=None):
    port, started = free_port(), time.perf_counter()
    url = f"http://127.0.0.1:{port}"
    with (
        tempfile.TemporaryFile("a+", errors="replace") as log,
        running(
            [*command, "--port", port], stdout=log, stderr=log, env=os.environ | (environment or {})
        ) as process,
    ):
        with httpx.Client() as client:
            while not _is_up(client, url + health):
                if process.poll() is not None:
                    log.seek(0)
                    raise RuntimeError(f"{command} exited:\n{log.read()[-3000:]}")
                time.sleep(0.1)
        log.seek(0)
        yield Server(url, process, time.perf_counter() - started, log.read())


def _is_up(client, url):
    try:
        return client.get(url).is_success
    except httpx.TransportError:
        return False


def redis_command(port):
    return ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--logfile", "/dev/null"]


class Prompts:
    """Hands out distinct prompts, so that nothing is ever answered from a cache by accident."""

    def __init__(self, path, seed):
        self._texts = list(dict.fromkeys(text for text, _ in read_texts(path) if len(text) < 1000))
        random.Random(seed).shuffle(self._texts)

    def take(self, count):
        return [self._texts.pop() for _ in range(count)]

    def conversations(self, count, workload="short"):
        system = [{"role": "system", "content": SYSTEM_PROMPT}] * (workload == "system")
        return [[*system, {"role": "user", "content": text}] for text in self.take(count)]


def chat_body(model, messages, tokens=NEW_TOKENS):
    return {"model": model, "messages": messages, "max_tokens": tokens, "temperature": 0}


@dataclass
class Load:
    seconds: float
    latencies: list
    answers: list

    @property
    def per_second(self):
        return len(self.answers) / self.seconds

    @property
    def tokens_per_second(self):
        return sum(each["usage"]["completion_tokens"] for each in self.answers) / self.seconds

    def milliseconds(self, quantile):
        return 1000 * sorted(self.latencies)[int(quantile * (len(self.latencies) - 1))]


async def send_all(url, bodies, clients=CLIENTS, key="none"):
    pending, latencies, answers = iter(bodies), [], []

    async def client(session):
        for body in pending:
            sent = time.perf_counter()
            async with session.post(
                url, json=body, headers={"x-api-key": key}, raise_for_status=True
            ) as response:
                answers.append(await response.json())
            latencies.append(time.perf_counter() - sent)

    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(3600)) as session:
        started = time.perf_counter()
        await asyncio.gather(*(client(session) for _ in range(clients)))
        return Load(time.perf_counter() - started, latencies, answers)


def load(url, bodies, clients=CLIENTS, key="none"):
    return asyncio.run(send_all(url, bodies, clients, key))


def report(name, value, unit):
    print(f"{name:<64}{value:>10.2f} {unit}", flush=True)
