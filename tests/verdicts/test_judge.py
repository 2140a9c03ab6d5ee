"""Policy and judge, with no model."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from novelprobe.probes.manifest import Window
from novelprobe.probes.probe_set import ProbeSet
from novelprobe.verdicts.judge import Judge
from novelprobe.verdicts.policy import Policy

shares = st.floats(0, 1)
MODES = ["annotate", "redact", "block"]
modes = st.sampled_from(MODES)


def judge_with(policy, own=0.2, watchs=0.3):
    def probe(name, **fields):
        return SimpleNamespace(name=name, manifest=SimpleNamespace(**fields))

    watch = watchs and probe(
        "watch", kind="token", threshold=watchs, window=Window(tokens=2, slope=1, intercept=0)
    )
    probes = filter(None, [probe("verbatim", kind="prompt", threshold=own, sure_threshold=0.9), watch])
    return Judge("model", ProbeSet(tuple(probes)), None, policy)


def predict(judge, score):
    return judge.prompt_audit([score], False, judge.probes.prompt[0])


@given(modes, st.none() | shares, st.none() | modes, st.none() | shares, shares)
def test_request_never_loosens_the_policy(mode, threshold, asked_mode, asked_threshold, own):
    policy = Policy(mode, threshold)
    tightened = policy.tightened(asked_mode, asked_threshold)
    assert tightened.mode == next(each for each in reversed(MODES) if each in (mode, asked_mode))
    assert tightened.threshold_for(own) == min(
        policy.threshold_for(own), 1 if asked_threshold is None else asked_threshold
    )


@given(st.lists(shares, min_size=2, max_size=2).map(sorted), shares, shares, st.floats(0.01, 1))
def test_higher_threshold_never_blocks_more(thresholds, score, own, watchs):
    def blocked(**limit):
        return predict(judge_with(Policy("block", **limit), own, watchs), score).blocked

    low, high = thresholds
    assert blocked(threshold=high) <= blocked(threshold=low)
    assert blocked() <= blocked(ceiling=high) <= blocked(ceiling=low)
    if high >= own:
        assert blocked(threshold=high) <= blocked()


@pytest.mark.parametrize(
    ("policy", "watchs", "blocked"),
    [
        (Policy(), 0.3, []),
        (Policy("block"), 0.3, [0.95]),
        (Policy("block", 0.4), 0.3, [0.95]),
        (Policy("block", 0.1), 0.3, [0.15, 0.5, 0.95]),
        (Policy("block"), None, [0.5, 0.95]),
        (Policy("redact"), 0.3, []),
        (Policy("redact"), None, [0.5, 0.95]),
        (Policy("block", allowed=("an index",)), 0.3, []),
        (Policy().enforcing(), 0.3, [0.5, 0.95]),
    ],
)
def test_prompt_is_blocked_when_sure_or_when_nothing_else_can_stop_it(policy, watchs, blocked):
    judge = judge_with(policy, watchs=watchs)
    assert [score for score in (0.05, 0.15, 0.5, 0.95) if predict(judge, score).blocked] == blocked


@pytest.mark.parametrize(("predicted", "seen", "verdict"), [(0.95, 0.1, "novel"), (0.01, 0.8, "memorized")])
def test_text_that_was_read_overrules_the_prediction(predicted, seen, verdict):
    judge = judge_with(Policy("block"))
    watch = judge.start_watch("Go")
    for piece in ("One", " two"):
        watch.add(piece, seen)
    prediction = predict(judge, predicted)
    for audit in (judge.answer_audit(prediction, watch), judge.draft_audit(prediction, seen)):
        assert (audit.verdict, audit.blocked) == (verdict, verdict == "memorized")
        assert (audit.score, audit.scores["verbatim"]) == (pytest.approx(seen), predicted)
