import os
from contextlib import closing

import pytest
import structlog
from hypothesis import settings
from support.models import save_probe, save_tiny_model
from support.servers import RedisServer, serve_in_process, serve_in_thread
from support.thinking import PASSAGE, save_thinking_model

from novelprobe.model.hosted import find_model

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")
structlog.configure()  # a `Client` in one test then leaves the log's level alone for the next


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests of a server that is slow to start share one worker. The slowest files start first."""
    for item in items:
        server = next((name for name in ("shipped", "thinker") if name in item.fixturenames), None)
        item.add_marker(pytest.mark.xdist_group(server or item.path.stem))
    items.sort(key=lambda item: item.path.stem not in ("test_paper", "test_recipes"))


@pytest.fixture(scope="session", autouse=True)
def _own_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("NOVELPROBE_")]:
            patch.delenv(name)
        patch.setenv("NOVELPROBE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return find_model(save_tiny_model(tmp_path_factory.mktemp("tiny")))


@pytest.fixture(scope="session")
def tiny_settings(tiny_model, tmp_path_factory):
    """Its probes flag nothing unless a request lowers the threshold, and draft only when asked to."""
    probes = tmp_path_factory.mktemp("probes")
    save_probe(probes, tiny_model, "verbatim", threshold=0.99, draft_threshold=0.99)
    save_probe(probes, tiny_model, "watch", seed=1, threshold=0.99)
    return {"model": tiny_model.id, "probe": [probes], "engine_args": {"kv_cache_memory_bytes": 1 << 26}}


@pytest.fixture(scope="session")
def tiny_arguments(tiny_settings):
    return ["--model", tiny_settings["model"], "--probe", tiny_settings["probe"][0]]


@pytest.fixture(scope="session")
def tiny(tiny_settings):
    with serve_in_thread(**tiny_settings) as api:
        yield api


@pytest.fixture(scope="session")
def thinker(tmp_path_factory):
    """A model that can think and call tools. Only its one reference is ever flagged."""
    folder = tmp_path_factory.mktemp("thinker")
    model = find_model(save_thinking_model(folder / "model"))
    save_probe(folder / "probes", model, "verbatim", threshold=0.99, draft_threshold=0.99)
    save_probe(folder / "probes", model, "watch", seed=1, threshold=0.99)
    (folder / "Heron.txt").write_text(PASSAGE)
    with serve_in_thread(
        model=model.id,
        probe=[folder / "probes"],
        references=[folder / "Heron.txt"],
        engine_args={"kv_cache_memory_bytes": 1 << 26},
    ) as api:
        yield api


@pytest.fixture
def redis_server():
    with closing(RedisServer()) as server:
        yield server


@pytest.fixture(scope="session")
def shipped(tmp_path_factory):
    """`novelprobe serve` with every default: the real model and the shipped probes."""
    with serve_in_process(tmp_path_factory.mktemp("shipped") / "log") as api:
        yield api
