"""`train` and `evaluate`, from a model to a served probe, at the smallest sizes that work."""

from contextlib import closing

import numpy as np
import pytest

from novelprobe.engines.protocol import Job, RawStates, Sampling
from novelprobe.errors import InputError
from novelprobe.training.capture import CaptureStore
from novelprobe.training.choice import pick_balanced

SENTENCES = [
    f"The {thing} was moved to the {place} in the spring of that year."
    for thing in ("piano", "statue", "archive", "market", "school", "bell", "mill", "fair")
    for place in ("harbour", "old town", "north bank", "castle", "island", "valley", "square", "station")
]


def test_captures_are_reused_and_read_back_whole(tiny, tmp_path):
    engine, reader = tiny.service.auditor.engine, RawStates((1, 2))
    jobs = [
        Job((5, 6, last), Sampling(4), prompt_readers=(reader,), token_reader=reader) for last in (7, 8, 9)
    ]
    with closing(CaptureStore(engine, tmp_path / "store")) as store:
        first = list(store.capture(jobs[:2], "first"))
    before = engine.stats().decoded_tokens
    with closing(CaptureStore(engine, tmp_path / "store")) as store:
        again = list(store.capture(jobs, "again"))
    assert engine.stats().decoded_tokens - before == 3
    assert again[1].token_states.shape == (4, 2, 128)
    np.testing.assert_array_equal(again[1].prompt_states, first[1].prompt_states)


def test_model_that_never_copies_stops_training_with_the_cause(tiny, tmp_path):
    with closing(CaptureStore(tiny.service.auditor.engine, tmp_path / "store")) as store:
        with pytest.raises(InputError, match=r"balanced choice: at best it copied 0%"):
            pick_balanced(store, SENTENCES[:8], "Copy {text} with probability {copy_probability}.")
