"""Writes an answer as a response's output items, and as the events that build them."""

import secrets
import time
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from novelprobe.api.errors import ErrorBody
from novelprobe.api.routes.openai.reply import Choice, Json, event, new_call_id, opening_audit
from novelprobe.api.routes.openai.responses.request import ResponsesRequest
from novelprobe.model.channels import ToolCall
from novelprobe.serving.answer import Finished, Released
from novelprobe.serving.generation import GenerationInput, Started, Update

INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}


class TextKind(NamedTuple):
    id_prefix: str
    item: Json
    part: Json
    event_fields: Json


TEXT_KINDS = {
    "content": TextKind(
        "msg",
        {"type": "message", "role": "assistant"},
        {"type": "output_text", "annotations": []},
        {"logprobs": []},
    ),
    "reasoning": TextKind("rs", {"type": "reasoning", "summary": []}, {"type": "reasoning_text"}, {}),
}


class ResponseWriter:
    def __init__(self, model: str, body: ResponsesRequest, generation: GenerationInput) -> None:
        self.choices = [Choice(0, generation)]
        self._numbers = count()
        self._output: list[Json] = []
        self._open: TextKind | None = None  # of the last item, while text may be added to it
        self._texts: list[str] = []
        echoed = {"instructions", "max_output_tokens", "temperature", "top_p", "tools", "tool_choice"}
        self._response: Json = {
            "id": f"resp_{secrets.token_hex(12)}",
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "status": "in_progress",
            "output": self._output,
            "store": False,
            **dict.fromkeys(["error", "incomplete_details", "usage"]),
            **body.model_dump(include={*echoed, "parallel_tool_calls"}),
        }

    def whole(self) -> Json:
        (choice,) = self.choices
        updates: list[Update] = [*choice.released, choice.finished]
        for update in updates:
            for _ in self._apply(update):
                pass
        return self._response

    def events(self, _: Choice, update: Update) -> Iterator[str]:
        return (self._event(kind, fields) for kind, fields in self._apply(update))

    def last_events(self) -> list[str]:
        return [self._event(self._response["status"], {"response": self._response})]

    def error_events(self, error: ErrorBody) -> list[str]:
        self._response |= {
            "status": "failed",
            "error": {"code": "server_error", "message": error.error.message},
        }
        return self.last_events()

    def _event(self, kind: str, fields: Json) -> str:
        payload = {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}
        return f"event: {payload['type']}\n{event(payload)}"

    def _apply(self, update: Update) -> Iterator[tuple[str, Json]]:
        """Changes the response step by step. An event shows it as it is when that event is yielded."""
        if isinstance(update, Started):
            self._response["audit"] = opening_audit(update)
            yield from ((kind, {"response": self._response}) for kind in ("created", "in_progress"))
        elif isinstance(update, Finished):
            yield from self._finish(update)
        elif update.calls:
            yield from self._close_text("completed")
            for call in update.calls:
                yield from self._add_call(call)
        elif update.text:
            yield from self._add_text(update)

    def _add_text(self, released: Released) -> Iterator[tuple[str, Json]]:
        if (kind := TEXT_KINDS[released.channel]) is not self._open:
            yield from self._close_text("completed")
            yield self._add_item(kind.id_prefix, kind.item | {"content": []})
            self._open, self._texts = kind, []
            yield "content_part.added", self._place(content_index=0, part=kind.part | {"text": ""})
        self._texts.append(released.text)
        yield (
            f"{kind.part['type']}.delta",
            self._place(content_index=0, delta=released.text, **kind.event_fields),
        )

    def _close_text(self, status: str) -> Iterator[tuple[str, Json]]:
        if kind := self._open:
            self._open, text = None, "".join(self._texts)
            part = kind.part | {"text": text}
            yield f"{part['type']}.done", self._place(content_index=0, text=text, **kind.event_fields)
            yield "content_part.done", self._place(content_index=0, part=part)
            yield self._end_item(status=status, content=[part])

    def _add_call(self, call: ToolCall) -> Iterator[tuple[str, Json]]:
        item = {"type": "function_call", "call_id": new_call_id(), "name": call.name, "arguments": ""}
        yield self._add_item("fc", item)
        yield "function_call_arguments.delta", self._place(delta=call.arguments)
        yield "function_call_arguments.done", self._place(name=call.name, arguments=call.arguments)
        yield self._end_item(status="completed", arguments=call.arguments)

    def _add_item(self, id_prefix: str, fields: Json) -> tuple[str, Json]:
        self._output.append({"id": f"{id_prefix}_{secrets.token_hex(12)}", "status": "in_progress", **fields})
        return "output_item.added", {"output_index": len(self._output) - 1, "item": self._output[-1]}

    def _end_item(self, **fields: object) -> tuple[str, Json]:
        self._output[-1] |= fields
        return "output_item.done", {"output_index": len(self._output) - 1, "item": self._output[-1]}

    def _place(self, **fields: object) -> Json:
        return {"item_id": self._output[-1]["id"], "output_index": len(self._output) - 1, **fields}

    def _finish(self, finished: Finished) -> Iterator[tuple[str, Json]]:
        reason = INCOMPLETE_REASONS.get(finished.reason)
        yield from self._close_text(status := "incomplete" if reason else "completed")
        prompt_tokens = len(self.choices[0].input.tokens)
        self._response |= {
            "status": status,
            "incomplete_details": reason and {"reason": reason},
            "audit": finished.audit.model_dump(),
            "usage": {
                "input_tokens": prompt_tokens,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": finished.completion_tokens,
                "output_tokens_details": {"reasoning_tokens": finished.reasoning_tokens},
                "total_tokens": prompt_tokens + finished.completion_tokens,
            },
        }
