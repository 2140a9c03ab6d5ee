import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from novelprobe.reports.statistics import bootstrap, calibration_error, proportion, recall_at
from novelprobe.training.fitting import threshold_at

scores = st.lists(st.sampled_from([0.0, 0.1, 0.5, 0.9]), min_size=1, max_size=40)


@given(scores, st.sampled_from([0.001, 0.05, 0.3]))
def test_threshold_never_exceeds_its_false_positive_rate(negatives, rate):
    assert (np.array(negatives) >= threshold_at(np.array(negatives), rate)).mean() <= rate


def test_worked_examples():
    labels = np.arange(104) < 4
    values = np.array([0.99, 0.8, 0.7, 0.1, 0.9, 0.7, *[0.2] * 98])
    assert (recall_at(0.01)(labels, values), recall_at(0.001)(labels, values)) == (0.5, 0.25)
    assert calibration_error(np.array([True, False, False, False]), np.full(4, 0.5)) == 0.25
    assert (proportion(0, 100).high, proportion(0, 0)) == (pytest.approx(0.037, abs=1e-3), None)


def test_copies_of_one_answer_do_not_narrow_the_interval():
    chance = np.random.default_rng(0)
    labels, groups = np.arange(40) < 15, list(map(str, range(40)))
    values = labels + chance.normal(size=40)
    once = bootstrap(roc_auc_score, labels, values, groups)
    tenfold = bootstrap(roc_auc_score, np.tile(labels, 10), np.tile(values, 10), groups * 10)
    assert (tenfold.low, tenfold.high) == pytest.approx((once.low, once.high))
    assert once.low < once.value < once.high


def test_three_successes_prove_no_more_than_three_coin_tosses():
    labels = np.arange(100) < 3
    estimate = bootstrap(roc_auc_score, labels, labels * 1.0, list(map(str, range(100))))
    assert (estimate.value, estimate.low) == (1, pytest.approx(proportion(3, 3).low))
