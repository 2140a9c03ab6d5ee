"""Probes as they run on a GPU, held against ONNX Runtime."""

from pathlib import Path

import numpy as np
import pytest
import torch

from novelprobe.engines.reading import PendingRead
from novelprobe.engines.torch_probes import network_for
from novelprobe.errors import RequestFailedError
from novelprobe.probes.probe import Probe

ROOT = Path(__file__).parents[2]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WATCHES = [*sorted(ROOT.glob("probe_models/*/watch")), ROOT / "tests/released/bundles/watch"]


def states_for(probe, rows):
    (given,) = probe._session.get_inputs()
    return torch.randn((rows, *given.shape[1:]), generator=torch.Generator().manual_seed(rows)).to(DEVICE)


@pytest.mark.parametrize("folder", WATCHES, ids=lambda folder: folder.parent.name)
def test_each_watch_gives_onnx_runtimes_scores(folder):
    probe = Probe.load(folder)
    for rows in (1, 37):
        states = states_for(probe, rows)
        scores = network_for(probe, states)(states).cpu()
        np.testing.assert_allclose(scores, probe.read(states.cpu().numpy()), atol=1e-5)


def test_a_probe_with_other_operators_is_left_to_onnx_runtime():
    probe = Probe.load(WATCHES[0].with_name("verbatim"))
    states = states_for(probe, 5)
    assert network_for(probe, states) is None
    np.testing.assert_array_equal(PendingRead(probe, states).results(), probe.read(states.cpu().numpy()))


def test_an_infinite_state_gets_no_score_and_fails_alone():
    probe = Probe.load(WATCHES[0])
    states = states_for(probe, 3)
    states[1, 0, 0] = torch.inf
    failed = [isinstance(each, RequestFailedError) for each in PendingRead(probe, states).results()]
    assert failed == [False, True, False]
