"""Applies one request's policy to its scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from novelprobe.model.readers import Gate
from novelprobe.model.tokenizer import Prompt, prompt_text
from novelprobe.probes.probe import Probe
from novelprobe.probes.probe_set import ProbeSet
from novelprobe.references.index import ReferenceIndex
from novelprobe.references.supplied import Supplied
from novelprobe.verdicts.allowed import all_allowed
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

    @property
    def _gates_prompts(self) -> bool:
        """Only the answer can show what to remove, or that the work is allowed."""
        policy = self.policy
        if policy.gates_prompts or not self.judges_answers:
            return policy.gates_prompts or policy.withholds
        return policy.blocks and not policy.allowed

    def drafting(self, threshold: float) -> Judge:
        """For a draft, which is the same in every mode."""
        return replace(self, policy=Policy(threshold=threshold, allowed=self.policy.allowed))

    def gate(self, probe: Probe) -> Gate | None:
        """Where the watch can still stop the answer, a prompt is blocked only when the probe is sure."""
        if not self._gates_prompts:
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
        if gate and gate.stops(named):
            audit.block()
        return audit

    def draft_audit(self, prediction: Audit, score: float, is_allowed: bool = False) -> Audit:
        return self._decided(
            prediction.overruled({LOOKAHEAD: score}, LOOKAHEAD, self.answer_threshold), is_allowed
        )

    def start_watch(self, prompt: Prompt) -> AnswerWatch:
        window = self.probes.watch.manifest.window if self.probes.watch else None
        supplied = Supplied(prompt_text(prompt))
        return AnswerWatch(supplied, window, self.answer_threshold, self.references, self.policy.allowed)

    def answer_audit(self, earlier: Audit, watch: AnswerWatch) -> Audit:
        spans = watch.spans()
        scores = {self.probes.watch.name: watch.score} if self.probes.watch else {}
        if self.references or self.policy.allowed:
            scores[REFERENCES] = float(any(span.source is not None for span in spans))
        grounds = [span for span in spans if not span.allowed] or spans
        deciding = REFERENCES if any(span.source is not None for span in grounds) else next(iter(scores))
        audit = earlier.overruled(scores, deciding, self.answer_threshold)
        audit.stage, audit.spans = "completion", spans
        return self._decided(audit, all_allowed(spans))

    def _decided(self, audit: Audit, is_allowed: bool) -> Audit:
        audit.allowed = is_allowed and audit.verdict == "memorized"
        if audit.is_flagged and self.policy.blocks:
            audit.block()
        return audit

    @property
    def answer_threshold(self) -> float:
        return self.policy.threshold_for(self.probes.watch.manifest.threshold if self.probes.watch else 1.0)
