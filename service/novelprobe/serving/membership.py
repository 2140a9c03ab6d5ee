"""Tells whether a text was in the hosted model's training data."""

from novelprobe.model.tokenizer import wrapped
from novelprobe.probes.probe import Probe
from novelprobe.serving.scoring import Scoring
from novelprobe.verdicts.audit import Audit
from novelprobe.verdicts.policy import Caller


async def audit_membership(scoring: Scoring, probe: Probe, text: str, caller: Caller) -> Audit:
    tokens = await scoring.inputs.tokenize(wrapped(probe.manifest.wrapper or "", text), caller.scope)
    scores = await scoring.score(tokens, (probe,), caller.scope)
    (score,) = scores.prompt
    # The operator's mode and threshold are about memorization, so neither applies.
    threshold = min(probe.manifest.threshold, caller.policy.ceiling)
    audit = Audit.of_prompt(
        scoring.engine.model.id, {probe.name: score}, probe.name, threshold, scores.cached
    )
    audit.verdict = "member" if score >= threshold else "non-member"
    return audit
