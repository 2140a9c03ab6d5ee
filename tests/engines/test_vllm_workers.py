"""How readers reach vLLM's workers, also when those are compiled or data-parallel."""

import asyncio
import gc
from contextlib import closing

import pytest
from support.engines import EXTENDED, NEEDS_VLLM, VLLM
from support.models import run_jobs, save_probe, save_tiny_model
from support.reference import assert_matches_transformers, prompts_for
from support.servers import wait_until

from novelprobe.engines.protocol import Job, Sampling
from novelprobe.engines.start import start_engine
from novelprobe.errors import RequestFailedError
from novelprobe.model.hosted import find_model
from novelprobe.probes.probe import Probe

pytestmark = NEEDS_VLLM

SET_UPS = [
    pytest.param({}, id="eager"),
    pytest.param({"enforce_eager": False}, id="compiled", marks=pytest.mark.exhaustive),
    pytest.param({"data_parallel_size": 2}, id="data-parallel", marks=pytest.mark.exhaustive),
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return find_model(save_tiny_model(tmp_path_factory.mktemp("workers"), vocab_size=2048))


@pytest.fixture(scope="module", params=SET_UPS)
def engine(request, model, tmp_path_factory):
    early = Probe.load(save_probe(tmp_path_factory.mktemp("probes"), model, "early"))
    with pytest.MonkeyPatch.context() as patch:
        if "data_parallel_size" in request.param:  # each CPU worker would want a NUMA node of its own
            patch.setenv("VLLM_CPU_SIM_MULTI_NUMA", "1")
            patch.setenv("VLLM_CPU_OMP_THREADS_BIND", "auto")
        engine = start_engine(model, "vllm", VLLM | EXTENDED | request.param, readers=[early])
    with closing(engine):
        yield engine


def loaded_readers(engine):
    return asyncio.run_coroutine_threadsafe(
        engine._llm.collective_rpc("reader_names"), engine._loop
    ).result()[0]


def scores(engine, probe):
    """Several at once, so that every data-parallel worker gets one."""
    results = run_jobs(engine, [Job((7, 8, 9), prompt_readers=(probe,))] * 6)
    return [
        type(each) if isinstance(each, Exception) else float(each[0].readings[probe.name]) for each in results
    ]


def test_probes_named_at_start_are_loaded_before_any_request(engine):
    assert "early" in loaded_readers(engine)


def test_states_and_grammars_hold(engine):
    assert_matches_transformers(engine, prompts_for(engine.model))
    for _, *tokens in run_jobs(engine, [Job((7,), Sampling(9, grammar='start: "so it is"'))] * 4):
        assert engine.model.tokenizer.decode([token.id for token in tokens]) == "so it is"


def test_workers_free_a_probe_once_the_server_has_dropped_it(engine, tmp_path):
    folder = save_probe(tmp_path, engine.model, "reloaded")
    old, new = Probe.load(folder), Probe.load(folder)
    expected = scores(engine, old)
    assert scores(engine, new) == pytest.approx(expected, abs=1e-4)
    assert loaded_readers(engine).count("reloaded") == 2
    del old
    gc.collect()
    wait_until(lambda: loaded_readers(engine).count("reloaded") == 1)
    assert scores(engine, new) == pytest.approx(expected, abs=1e-4)


def test_probe_that_failed_to_load_is_sent_again(engine, tmp_path):
    probe = Probe.load(save_probe(tmp_path, engine.model, "unlucky"))
    network, probe.network = probe.network, b"not a network"
    assert set(scores(engine, probe)) == {RequestFailedError}
    probe.network = network
    assert all(0 < score < 1 for score in scores(engine, probe))
