"""Real servers on loopback: NovelProbe as a process or a thread, and Redis."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from unittest import mock

import httpx
import openai
import pytest
import redis
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from novelprobe.api.server import Server
from novelprobe.api.service import start_service
from novelprobe.cli import app
from novelprobe.settings import Settings

COMMAND = [sys.executable, "-m", "novelprobe"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


def require(program):
    """Outside CI, a test that needs a missing program is skipped."""
    if not (path := shutil.which(program)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return path


def run_command(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)


def run_here(*arguments):
    """Runs a command that must succeed, without the time that a new process takes to import torch."""
    with mock.patch("novelprobe.logs.configure_logs"):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


class Api:
    def __init__(self, url, key=None):
        self.url = url
        self.http = httpx.Client(base_url=url, timeout=600, headers={"x-api-key": key} if key else {})
        self.sdk = openai.OpenAI(base_url=f"{url}/v1", api_key=key or "none", max_retries=0)

    def post(self, path, **body):
        return self.http.post(path, content=json.dumps(body), headers={"content-type": "application/json"})

    def audit(self, prompt=None, **body):
        response = self.post("/v1/audit", prompt=prompt, **body)
        assert response.status_code == 200, response.text
        return response.json()

    def chat(self, prompt, audit=None, **options):
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        options = {"temperature": 0, "max_tokens": 12, **options}
        return self.sdk.chat.completions.create(
            model="any", messages=messages, extra_body={"audit": audit}, **options
        )

    def metric(self, name, **labels):
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.http.get("/metrics").text)
            for sample in family.samples
            if sample.name == f"novelprobe_{name}" and labels.items() <= sample.labels.items()
        )


def streamed_text(chunks):
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


@contextmanager
def serve_in_thread(**settings):
    """Quick to start, and lets a test reach inside to break things."""
    service = start_service(Settings(**settings))
    server = Server(service)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        api = Api(f"http://127.0.0.1:{listener.getsockname()[1]}")
        api.service, api.server = service, server
        try:
            yield api
        finally:
            server.should_exit = True
            thread.join(30)


@contextmanager
def serve_in_process(log, *arguments, **environment):
    port = free_port()
    with log.open("w") as output:
        command = [*COMMAND, "serve", "--port", str(port), *map(str, arguments)]
        process = subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | environment)
    try:
        wait_until(lambda: process.poll() is not None or '"Serving"' in log.read_text(), 900)
        assert process.poll() is None, log.read_text()
        api = Api(f"http://127.0.0.1:{port}")
        api.process, api.log = process, log
        yield api
    finally:
        process.terminate()
        try:
            process.wait(30)
        finally:
            process.kill()


class RedisServer:
    def __init__(self):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis(port=self.port, host="127.0.0.1")
        self.start()

    def start(self):
        command = [require("redis-server"), "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        wait_until(lambda: accepts(self.port))

    def close(self):
        self.process.kill()
        self.process.wait()
