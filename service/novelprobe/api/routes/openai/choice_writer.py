"""Writes chat and text completions, whole or in chunks."""

import secrets
import time
from collections.abc import Iterator

from novelprobe.api.errors import ErrorBody
from novelprobe.api.routes.openai.chat_request import ChatRequest
from novelprobe.api.routes.openai.choice_formats import ChoiceFormat
from novelprobe.api.routes.openai.moderation_results import ChatModeration
from novelprobe.api.routes.openai.reply import Choice, Json, event, opening_audit
from novelprobe.api.routes.openai.requests import ChoicesRequest
from novelprobe.model.hosted import HostedModel
from novelprobe.serving.answer import Released
from novelprobe.serving.generation import GenerationInput, Started, Update
from novelprobe.verdicts.audit import gravest

DONE = "data: [DONE]\n\n"


class ChoiceWriter:
    def __init__(
        self, model: HostedModel, body: ChoicesRequest, inputs: list[GenerationInput], form: ChoiceFormat
    ) -> None:
        self.choices = [Choice(index, each) for index, each in enumerate(inputs)]
        self._tokenizer, self._body, self._format = model.tokenizer, body, form
        self._envelope = {
            "id": f"{form.id_prefix}-{secrets.token_hex(12)}",
            "object": form.chunk_object if body.stream else form.whole_object,
            "created": int(time.time()),
            "model": model.id,
        }

    def whole(self) -> Json:
        choices = [
            {
                "index": choice.index,
                **self._format.whole(choice.released),
                "logprobs": self._logprobs(choice, choice.released),
                "finish_reason": choice.finished.reason,
                "audit": choice.finished.audit.model_dump(),
            }
            for choice in self.choices
        ]
        audit = gravest(choice.finished.audit for choice in self.choices)
        whole = self._envelope | {"choices": choices, "usage": self._usage(), "audit": audit.model_dump()}
        return whole | self._moderation()

    def events(self, choice: Choice, update: Update) -> Iterator[str]:
        chunk: Json = {"index": choice.index, "logprobs": None, "finish_reason": None}
        if isinstance(update, Released):
            chunk |= self._format.delta(choice.released) | {"logprobs": self._logprobs(choice, [update])}
            if update.spans is not None:
                chunk["spans"] = [span.model_dump() for span in update.spans]
            if update.text or update.calls or chunk["logprobs"]:
                yield event(self._envelope | {"choices": [chunk]})
            return
        if isinstance(update, Started):
            audit = opening_audit(update)
            chunk |= self._format.opening
        else:
            audit = update.audit.model_dump()
            chunk |= self._format.closing(audit) | {"finish_reason": update.reason}
        yield event(self._envelope | {"choices": [chunk], "audit": audit} | self._moderation())

    def last_events(self) -> Iterator[str]:
        if self._body.stream_options.include_usage:
            yield event(self._envelope | {"choices": [], "usage": self._usage()})
        yield DONE

    def error_events(self, error: ErrorBody) -> list[str]:
        return [event(error.model_dump()), DONE]

    def _moderation(self) -> Json:
        """Sent once, when the last choice has finished, if it was asked for."""
        is_wanted = isinstance(self._body, ChatRequest) and self._body.moderation
        if not is_wanted or not all(choice.is_finished for choice in self.choices):
            return {}
        finals = [choice.finished.audit for choice in self.choices]
        return {"moderation": ChatModeration.of(self.choices[0].started.audit, finals).model_dump()}

    def _logprobs(self, choice: Choice, released: list[Released]) -> Json | None:
        if choice.input.top_logprobs is None:
            return None
        return self._format.logprobs([token for part in released for token in part.tokens], self._tokenizer)

    def _usage(self) -> Json:
        prompt = sum(len(choice.input.tokens) for choice in self.choices[:: self._body.n])
        completion = sum(choice.finished.completion_tokens for choice in self.choices)
        return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
