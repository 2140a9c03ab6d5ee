"""Gives verdicts on prompts and on written answers, returning no text."""

import time
from dataclasses import dataclass

from novelprobe.audit.cache import ScoreCache
from novelprobe.audit.intake import Intake, run_by_size
from novelprobe.audit.judge import Judge
from novelprobe.audit.lookahead import look_ahead
from novelprobe.audit.metrics import Metrics
from novelprobe.audit.policy import Caller, Policy
from novelprobe.audit.review import Review
from novelprobe.audit.scoring import Scoring
from novelprobe.audit.spans import moved
from novelprobe.audit.verdict import LOOKAHEAD, Audit, gravest
from novelprobe.engines.chat import Messages, Prompt, prompt_text, user_turn, wrapped
from novelprobe.engines.protocol import Engine
from novelprobe.errors import InputError
from novelprobe.probes.probe import Probe
from novelprobe.probes.probe_set import ProbeSet, no_prompt_probe
from novelprobe.references.index import ReferenceIndex


@dataclass(frozen=True)
class Question:
    prompt: Prompt
    completion: str | None = None
    probe: str | None = None
    prefill: str = ""  # the answer's start, which comes before the completion

    @classmethod
    def about(cls, turns: Messages, completion: str | None, probe: str | None = None) -> "Question":
        """The assistant's closing turns are the answer or its start, and never supplied text."""
        asked = max((at + 1 for at, turn in enumerate(turns) if turn["role"] != "assistant"), default=0)
        prompt = turns[:asked] or user_turn("")
        if not (written := "\n".join(turn["content"] for turn in turns[asked:])).strip():
            return cls(prompt, completion, probe)
        if completion is None:
            return cls(prompt, written, probe)
        if written.strip() in completion:
            return cls(prompt, completion, probe)
        return cls(prompt, completion, probe, written + " " * (written[-1] + completion[:1]).isalnum())


class Auditor:
    def __init__(
        self, engine: Engine, probes: ProbeSet, cache: ScoreCache, references: ReferenceIndex | None = None
    ) -> None:
        self.engine, self.cache, self.references = engine, cache, references
        self.intake, self.metrics = Intake(engine), Metrics(engine, cache)
        self.scoring = Scoring(engine, cache, self.intake, self.metrics)
        self.probes = probes
        self.use_probes(probes)

    def use_probes(self, probes: ProbeSet) -> None:
        if lost := {probe.name for probe in self.probes.all} - {probe.name for probe in probes.all}:
            raise InputError(
                f"The bundle of {' and '.join(sorted(lost))} is gone. Restart to serve with fewer probes."
            )
        if not set(probes.layers) <= self.engine.layers:
            raise InputError(
                "These probes read layers that the engine does not capture. Restart to use them."
            )
        self.probes = probes
        self.metrics.expect(probes)

    def judge(self, policy: Policy) -> Judge:
        if not self.probes.prompt:
            raise no_prompt_probe(self.engine.model)
        return Judge(self.engine.model.id, self.probes, self.references, policy)

    async def audit(self, question: Question, caller: Caller, *otherwise: Question) -> Audit:
        """Where one input can be read in several ways, the gravest verdict stands."""
        started = time.perf_counter()
        audit = await self._audit(question, caller)
        for other in otherwise:
            if audit.verdict == "novel":
                audit = gravest([audit, await self._audit(other, caller)])
        self.metrics.count_audit(audit)
        self.metrics.verdict_seconds.observe(time.perf_counter() - started)
        return audit

    async def _audit(self, question: Question, caller: Caller) -> Audit:
        if (membership := self.probes.membership) and question.probe == membership.name:
            return await self._audit_membership(question, membership, caller)
        judge, scope = self.judge(caller.policy), caller.scope
        _check_answerable(question, judge)
        probes = judge.probes
        named = next((probe for probe in probes.prompt if probe.name == question.probe), None)
        if question.completion is not None and not named and question.probe != LOOKAHEAD:
            return await self._audit_written(question, judge, scope)
        if probes.watch and not named:
            return await look_ahead(self.scoring, judge, question.prompt, scope, question.probe == LOOKAHEAD)
        tokens = await self.intake.tokenize(question.prompt, scope)
        scores = await self.scoring.score(tokens, probes.prompt, scope)
        return judge.prompt_audit(scores.prompt, scores.cached, named or probes.prompt[0])

    async def _audit_written(self, question: Question, judge: Judge, scope: str) -> Audit:
        review, text = (
            Review(self.scoring, judge, question.prompt, scope),
            question.prefill + (question.completion or ""),
        )
        scores = await review.read_written(text)
        earlier = judge.prompt_audit(scores.prompt, scores.cached, judge.probes.prompt[0])
        audit = await run_by_size(len(text), lambda: judge.answer_audit(earlier, review.watch))
        shift = len(question.prefill)
        audit.spans = [
            moved(each, max(each.start - shift, 0), max(each.end - shift, 0)) for each in audit.spans
        ]
        return audit

    async def _audit_membership(self, question: Question, probe: Probe, caller: Caller) -> Audit:
        text = prompt_text(question.prompt)
        if question.completion is not None or not text.strip():
            raise InputError(
                f"The {probe.name} probe judges one text: send it as the prompt, alone.", "prompt"
            )
        tokens = await self.intake.tokenize(wrapped(probe.manifest.wrapper or "", text), caller.scope)
        scores = await self.scoring.score(tokens, (probe,), caller.scope)
        (score,) = scores.prompt
        # The operator's mode and threshold are about memorization, so neither applies.
        threshold = min(probe.manifest.threshold, caller.policy.ceiling)
        return Audit(
            verdict="member" if score >= threshold else "non-member",
            score=score,
            threshold=threshold,
            probe=probe.name,
            stage="prompt",
            scores={probe.name: score},
            spans=[],
            blocked=False,
            cached=scores.cached,
            model=self.engine.model.id,
        )


def _check_answerable(question: Question, judge: Judge) -> None:
    probes = judge.probes
    if question.probe is not None and question.probe not in judge.thresholds:
        names = [*judge.thresholds, *([probes.membership.name] if probes.membership else [])]
        raise InputError(f"No such probe is loaded. The probes are: {', '.join(names)}.", "probe")
    if question.completion is None and probes.watch and question.probe == probes.watch.name:
        raise InputError(
            f"The {probes.watch.name} probe judges written text: send a completion.", "completion"
        )
    if question.completion is not None and not judge.judges_answers:
        raise InputError("Judging a completion needs the watch probe or --references.", "completion")
