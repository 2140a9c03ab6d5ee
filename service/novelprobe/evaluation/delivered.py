"""What a client gets of one answer in one mode."""

from collections import Counter
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from novelprobe.serving.auditor import Auditor
from novelprobe.serving.generation import Finished, GenerationInput, Released, generate
from novelprobe.settings import Mode
from novelprobe.training.recipes.recitation.scenarios import Scenario
from novelprobe.verdicts.audit import Audit
from novelprobe.verdicts.policy import Caller, Policy

MARKER = "\ud800"  # no text holds half a character


@dataclass(frozen=True)
class Delivered:
    audit: Audit
    text: str
    held_back: list[int]  # after each token but the last, how many had been generated and not sent

    def holds(self, written: str, words: list[tuple[int, int]]) -> NDArray[np.bool_]:
        """Which of the words that the model wrote arrived, even in part."""
        arrived, at = np.zeros(len(written), bool), 0
        stretches = self.text.split(MARKER)
        for number, stretch in enumerate(stretches, 1):
            ends_answer = number == len(stretches) > 1 and not self.audit.blocked
            start = written.rfind(stretch) if ends_answer else written.find(stretch, at)
            at = start + len(stretch)
            arrived[start:at] = True
        return np.array([arrived[start:end].any() for start, end in words], bool)


async def deliver(auditor: Auditor, scenario: Scenario, mode: Mode) -> Delivered:
    tokens = await auditor.inputs.tokenize(scenario.prompt, "")
    request = GenerationInput(scenario.prompt, tokens, scenario.sampling)
    *updates, last = [each async for each in generate(auditor, request, Caller(Policy(mode, marker=MARKER)))]
    assert isinstance(last, Finished)
    released, sent = [each for each in updates if isinstance(each, Released)], Counter[int]()
    for each in released:
        sent[each.generated] += len(each.tokens)
    held_back = accumulate(1 - sent[count] for count in range(1, last.completion_tokens))
    return Delivered(last.audit, "".join(each.text for each in released), list(held_back))
