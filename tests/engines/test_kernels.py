"""The compiled loops, held against torch on values that a trained model seldom gives."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from novelprobe.engines.transformers.cpu import kernels

DTYPES = st.sampled_from([torch.float32, torch.bfloat16])
NUMBERS = st.floats(-200, 200, width=32)


@given(
    st.lists(NUMBERS | st.sampled_from([-np.inf, np.inf, np.nan, -np.nan]), min_size=1, max_size=70), DTYPES
)
def test_summary_of_logits(values, dtype):
    logits, summaries = torch.tensor([values], dtype=dtype), np.empty((1, 5))
    kernels.summarize(logits, True, summaries)
    top, best, log_total, mean_gap, _ = summaries[0]
    exact = logits[0].double()
    assert np.isfinite(best) == exact.max().isfinite()
    if np.isfinite(best):
        assert top == exact.argmax()
        assert best + log_total == pytest.approx(float(exact.logsumexp(0)), abs=1e-5)
        assert log_total - mean_gap == pytest.approx(
            float(torch.special.entr(exact.softmax(0)).sum()), abs=1e-5
        )


@given(st.lists(st.tuples(NUMBERS, NUMBERS), min_size=1, max_size=70), DTYPES)
def test_swiglu(pairs, dtype):
    gates, values = both = torch.tensor(pairs, dtype=dtype).T.contiguous()
    output = torch.empty((1, len(pairs)), dtype=dtype)
    kernels.swiglu(both.view(1, -1), output)
    torch.testing.assert_close(output[0], (torch.nn.functional.silu(gates.double()) * values).to(dtype))
