"""Fits NovelProbe's grammars into vLLM's structured outputs.

vLLM's own guidance backend knows only one of a model's end markers, logs the answer when a grammar fails, and
refuses a tokenizer that is larger than the model's vocabulary.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from vllm import SamplingParams
from vllm.v1.structured_output.backend_guidance import GuidanceGrammar
from vllm.v1.worker.gpu.sample.logits_processor.interface import LogitsProcessor

from novelprobe.engines.grammar import allowed_tokens, compile_grammar

BACKEND = "guidance"


class CheckedParams(SamplingParams):
    """For a request whose grammar, if it has one, is known to compile."""

    def _validate_structured_outputs(self, *_: Any) -> None:
        if self.structured_outputs:
            self.structured_outputs._backend = BACKEND


class Backend:
    """Runs beside the scheduler."""

    def __init__(self, model_config: Any) -> None:
        self._model = model_config

    def compile_grammar(self, _: Any, grammar: str, stop_token_ids: set[int]) -> Grammar:
        matcher = compile_grammar(grammar, Path(self._model.model), frozenset(stop_token_ids))
        return Grammar(matcher, None, self._model.get_vocab_size())

    def destroy(self) -> None:
        pass


class Grammar(GuidanceGrammar):
    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        return all(map(self.ll_matcher.consume_token, tokens))

    def fill_bitmask(self, bitmask: torch.Tensor, idx: int) -> None:
        allowed = allowed_tokens(self.ll_matcher, 32 * bitmask.shape[1])
        bitmask[idx] = torch.from_numpy(np.packbits(allowed, bitorder="little").view(np.int32))


class LateMask(LogitsProcessor):
    """Runs in the worker, and masks the sampler's copy of the logits.

    vLLM masks the logits themselves, so even its raw log-probabilities would call a forced token certain.
    """

    def __init__(self, runner: Any) -> None:
        self._mask = runner.structured_outputs_worker.apply_grammar_bitmask
        self._pending: Callable[..., None] | None = None
        runner.structured_outputs_worker.apply_grammar_bitmask = self._postpone
        runner.sampler.logits_processors.append(self)

    def _postpone(self, _: torch.Tensor, batch: Any, requests: list[str], bitmask: Any) -> None:
        self._pending = partial(
            self._mask, input_batch=batch, grammar_req_ids=requests, grammar_bitmask=bitmask
        )

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        return sampling_params.structured_outputs is not None

    def apply(self, logits: torch.Tensor, ctx: Any) -> torch.Tensor:
        if mask := self._pending:
            self._pending = None
            mask(logits)
        return logits
