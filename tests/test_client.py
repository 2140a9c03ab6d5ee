"""`from novelprobe import Client`. Its scans are tested in tests/scan."""

import asyncio
import subprocess
import sys

import pytest
from support.engines import ENGINES, marks_for

from novelprobe import Client
from novelprobe.errors import InputError, NovelProbeError


def test_a_client_by_url_loads_no_torch_and_needs_no_closing(tiny):
    program = f"""
import sys
from novelprobe import Client
client = Client({tiny.url!r})
print(client.audit("Hello").verdict, "torch" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert (result.stdout, result.stderr) == ("novel False\n", "")


@pytest.mark.parametrize(
    "name", [pytest.param(each, marks=marks_for(each)) for each in ("transformers", "vllm")]
)
def test_in_a_running_loop_the_verdicts_are_the_servers(name, tiny, tiny_settings):
    async def notebook_cell():
        with Client(**tiny_settings | {"engine": name, "engine_args": ENGINES[name][1]}) as client:
            return client.audit([{"role": "user", "content": "Write"}], "A line of my own.")

    audit = asyncio.run(notebook_cell())
    expected = tiny.audit("Write", completion="A line of my own.")
    assert (audit.stage, audit.score) == ("completion", pytest.approx(expected["score"], abs=1e-4))


def test_a_bad_input_fails_alone(tiny):
    with Client(tiny.url) as client:
        first, *bad, last = client.audit_many(["One", {"promt": "Two"}, None, {"completion": "Three"}])
        assert (first.stage, *map(type, bad), last.stage) == ("prompt", InputError, InputError, "completion")
        with pytest.raises(InputError, match="context holds"):
            client.audit("a " * 5000)
    with pytest.raises(NovelProbeError, match="closed"):
        client.audit("Four")
