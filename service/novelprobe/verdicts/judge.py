"""Applies one request's policy to its scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from novelprobe.model.readers import Gate
from novelprobe.model.tokenizer import Prompt, prompt_text
from novelprobe.probes.probe import Probe
from novelprobe.probes.probe_set import ProbeSet
from novelprobe.references.index import ReferenceIndex
from novelprobe.references.supplied import Supplied
from novelprobe.verdicts.audit import LOOKAHEAD, REFERENCES, Audit
from novelprobe.verdicts.policy import Policy
from novelprobe.verdicts.watch import AnswerWatch


@dataclass(frozen=True)
class Judge:
    """Holds the probes that a request began with, so they can be replaced while it runs."""

    model: str
    probes: ProbeSet
    references: ReferenceIndex | None
    policy: Policy

    @property
    def judges_answers(self) -> bool:
        return bool(self.probes.watch or self.references)

    @property
    def thresholds(self) -> dict[str, float]:
        """Of each probe that a request may name."""
        own = {
            probe.name: self.policy.threshold_for(probe.manifest.threshold) for probe in self.probes.judging
        }
        return own | ({LOOKAHEAD: self.answer_threshold} if self.probes.watch else {})

    def flagging_from(self, threshold: float) -> "Judge":
        return replace(self, policy=Policy(threshold=threshold))

    def gate(self, probe: Probe) -> Gate | None:
        """Where the watch can still stop the answer, a prompt is blocked only when the probe is sure."""
        if not (self.policy.blocks or self.policy.gates_prompts):
            return None
        threshold, watch = self.policy.threshold_for(probe.manifest.threshold), self.probes.watch
        # Only a threshold that is stricter than every default may block more than the defaults do.
        is_strict = not watch or threshold < min(probe.manifest.threshold, watch.manifest.threshold)
        if is_strict or self.policy.gates_prompts:
            return Gate(probe.name, threshold)
        return Gate(probe.name, max(threshold, probe.manifest.sure_threshold or probe.manifest.threshold))

    def prompt_audit(self, scores: Sequence[float], cached: bool, probe: Probe) -> Audit:
        """`scores` are in the order of the prompt probes."""
        named = {each.name: score for each, score in zip(self.probes.prompt, scores, strict=False)}
        threshold = self.policy.threshold_for(probe.manifest.threshold)
        audit, gate = Audit.of_prompt(self.model, named, probe.name, threshold, cached), self.gate(probe)
        audit.blocked = bool(gate and gate.stops(named))
        return audit

    def draft_audit(self, prediction: Audit, score: float) -> Audit:
        return prediction.overruled({LOOKAHEAD: score}, LOOKAHEAD, self.answer_threshold, self.policy.blocks)

    def start_watch(self, prompt: Prompt) -> AnswerWatch:
        window = self.probes.watch.manifest.window if self.probes.watch else None
        return AnswerWatch(Supplied(prompt_text(prompt)), window, self.answer_threshold, self.references)

    def answer_audit(self, earlier: Audit, watch: AnswerWatch) -> Audit:
        spans = watch.spans()
        scores = {self.probes.watch.name: watch.score} if self.probes.watch else {}
        if self.references:
            scores[REFERENCES] = float(any(span.source is not None for span in spans))
        deciding = REFERENCES if scores.get(REFERENCES) else next(iter(scores))
        audit = earlier.overruled(scores, deciding, self.answer_threshold, self.policy.blocks)
        audit.stage, audit.spans = "completion", spans
        return audit

    @property
    def answer_threshold(self) -> float:
        return self.policy.threshold_for(self.probes.watch.manifest.threshold if self.probes.watch else 1.0)
