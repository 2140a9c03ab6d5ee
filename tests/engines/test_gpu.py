"""What only a GPU can run. The other tests of the engine use one too, where there is one."""

from contextlib import closing

import numpy as np
import pytest
import torch
from structlog.testing import capture_logs
from support.families import FAMILIES, save_family
from support.models import run_jobs, save_tiny_model
from support.reference import assert_matches_transformers, own_states, prompts_for

from novelprobe.engines.protocol import Job
from novelprobe.engines.start import start_engine
from novelprobe.model.hosted import find_model
from novelprobe.model.readers import RawStates

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.mark.parametrize("kind", ["llama", "olmo2"])
def test_small_and_large_steps_match_transformers(tmp_path, kind):
    model = find_model(save_tiny_model(tmp_path, kind, num_key_value_heads=1, vocab_size=2048))
    numbers = np.random.default_rng(0)
    with capture_logs() as logs, closing(start_engine(model, "transformers", {"dtype": "float32"})) as engine:
        for lengths in ([1], [512], [513], [3, 1500, 70], [5] * 40):
            prompts = [tuple(numbers.integers(10, 2000, each).tolist()) for each in lengths]
            assert_matches_transformers(engine, prompts, count=3)
    assert not logs


@pytest.mark.parametrize("family", FAMILIES)
def test_default_settings_stay_near_float32(tmp_path, family):
    network = save_family(tmp_path, family)
    model = find_model(str(tmp_path))
    prompt, answer = prompts_for(model)[1], tuple(range(500, 540))
    with closing(start_engine(model, "transformers", {})) as engine:
        run_jobs(engine, [Job(prompt)])  # so that the answer attends to the cache
        ((_, *tokens),) = run_jobs(engine, [Job(prompt, None, answer, (), RawStates(model.all_layers))])
    expected = own_states(network, prompt + answer)[len(prompt) - 1 : -1]
    errors = np.linalg.norm(np.stack([token.reading for token in tokens]) - expected, axis=(1, 2))
    # Rounding can send a few tokens to other experts.
    assert np.median(errors / np.linalg.norm(expected, axis=(1, 2))) < 0.05
