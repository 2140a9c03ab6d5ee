"""Gives verdicts on prompts and on written answers, returning no text."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from novelprobe.engines.protocol import Engine
from novelprobe.errors import InputError
from novelprobe.model.channels import Channel
from novelprobe.model.tokenizer import (
    Chat,
    Messages,
    Prompt,
    as_chat,
    prompt_text,
    user_turn,
    without_thinking,
)
from novelprobe.probes.probe_set import ProbeSet, no_prompt_probe
from novelprobe.references.index import ReferenceIndex
from novelprobe.serving.cache import ScoreCache
from novelprobe.serving.findings import Findings
from novelprobe.serving.inputs import InputProcessor, run_by_size
from novelprobe.serving.lookahead import look_ahead
from novelprobe.serving.membership import audit_membership
from novelprobe.serving.metrics import Metrics
from novelprobe.serving.review import Review
from novelprobe.serving.scoring import Scoring
from novelprobe.verdicts.audit import LOOKAHEAD, Audit, gravest
from novelprobe.verdicts.judge import Judge
from novelprobe.verdicts.policy import Caller, Policy
from novelprobe.verdicts.spans import moved

# The kinds of probe that a request names to ask something other than whether an answer is memorized.
TEXT_AUDITS = {"membership": audit_membership}


@dataclass(frozen=True)
class AuditInput:
    prompt: Prompt
    completion: str | None = None
    probe: str | None = None
    prefill: str = ""  # the answer's start, which comes before the completion
    other_channels: Mapping[Channel, str] = field(default_factory=dict)

    @classmethod
    def about(cls, prompt: Chat | Messages, completion: str | None, probe: str | None = None) -> AuditInput:
        """The assistant's closing turns are the answer or its start, and never supplied text."""
        turns = as_chat(prompt).messages
        asked = max((at + 1 for at, turn in enumerate(turns) if turn["role"] != "assistant"), default=0)
        question, answer = replace(as_chat(prompt), messages=turns[:asked] or user_turn("")), turns[asked:]
        calls = [call["function"] for turn in answer for call in turn.get("tool_calls", ())]
        channels: dict[Channel, str] = {
            "reasoning": "".join(turn.get("reasoning", "") for turn in answer),
            "tool_calls": "".join(call["arguments"] for call in calls),
        }
        others = {channel: text for channel, text in channels.items() if text}
        if not (written := "\n".join(turn["content"] for turn in answer)).strip():
            return cls(question, "" if others and completion is None else completion, probe, "", others)
        if completion is None or written.strip() in completion:
            return cls(question, written if completion is None else completion, probe, "", others)
        return cls(
            question, completion, probe, written + " " * (written[-1] + completion[:1]).isalnum(), others
        )


class Auditor:
    def __init__(
        self,
        engine: Engine,
        probes: ProbeSet,
        cache: ScoreCache,
        references: ReferenceIndex | None = None,
        findings: Findings | None = None,
    ) -> None:
        self.findings = findings or Findings()
        self.engine, self.cache, self.references = engine, cache, references
        self.inputs, self.metrics = InputProcessor(engine), Metrics(engine, cache)
        self.scoring = Scoring(engine, cache, self.inputs, self.metrics)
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

    async def audit(self, request: AuditInput, caller: Caller, *otherwise: AuditInput) -> Audit:
        """Where one input can be read in several ways, the gravest verdict stands."""
        started = time.perf_counter()
        audit = await self._audit(request, caller)
        for other in otherwise:
            if not audit.is_flagged:
                audit = gravest([audit, await self._audit(other, caller)])
        self.metrics.count_audit(audit, caller)
        self.findings.add(audit, caller, request.prompt, request.completion)
        self.metrics.verdict_seconds.observe(time.perf_counter() - started)
        return audit

    async def _audit(self, request: AuditInput, caller: Caller) -> Audit:
        named = next((probe for probe in self.probes.all if probe.name == request.probe), None)
        if named and (audit_text := TEXT_AUDITS.get(named.manifest.kind)):
            if request.completion is not None or not (text := prompt_text(request.prompt)).strip():
                raise InputError(
                    f"The {named.name} probe judges one text: send it as the prompt, alone.", "prompt"
                )
            return await audit_text(self.scoring, named, text, caller)
        judge, scope = self.judge(caller.policy), caller.scope
        _check_answerable(request, judge)
        probes = judge.probes
        named = named if named in probes.prompt else None
        if request.completion is not None and not named and request.probe != LOOKAHEAD:
            return await self._audit_written(request, judge, scope)
        if probes.watch and not named:
            return await look_ahead(self.scoring, judge, request.prompt, scope, request.probe == LOOKAHEAD)
        tokens = await self.inputs.tokenize(without_thinking(request.prompt), scope)
        scores = await self.scoring.score(tokens, probes.prompt, scope)
        return judge.prompt_audit(scores.prompt, scores.cached, named or probes.prompt[0])

    async def _audit_written(self, request: AuditInput, judge: Judge, scope: str) -> Audit:
        audits = []
        for channel, text in (*request.other_channels.items(), ("content", request.completion or "")):
            prefill = request.prefill if channel == "content" else ""
            audits.append(audit := await self._audit_text(request.prompt, prefill, text, judge, scope))
            for span in audit.spans:
                span.channel = channel
        return gravest(audits).model_copy(update={"spans": [span for each in audits for span in each.spans]})

    async def _audit_text(self, prompt: Prompt, prefill: str, text: str, judge: Judge, scope: str) -> Audit:
        review = Review(self.scoring, judge, prompt, scope)
        scores = await review.read_written(prefill + text)
        earlier = judge.prompt_audit(scores.prompt, scores.cached, judge.probes.prompt[0])
        audit = await run_by_size(len(prefill + text), lambda: judge.answer_audit(earlier, review.watch))
        shift = len(prefill)
        audit.spans = [
            moved(each, max(each.start - shift, 0), max(each.end - shift, 0)) for each in audit.spans
        ]
        return audit


def _check_answerable(request: AuditInput, judge: Judge) -> None:
    probes = judge.probes
    if request.probe is not None and request.probe not in judge.thresholds:
        names = [*judge.thresholds, *(each.name for each in probes.all if each.manifest.kind in TEXT_AUDITS)]
        raise InputError(f"No such probe is loaded. The probes are: {', '.join(names)}.", "probe")
    if request.completion is None and probes.watch and request.probe == probes.watch.name:
        raise InputError(
            f"The {probes.watch.name} probe judges written text: send a completion.", "completion"
        )
    if request.completion is not None and not judge.judges_answers:
        raise InputError("Judging a completion needs the watch probe or --references.", "completion")
