"""Renders a model's chat template, and writes out the parts of a tool conversation that it would drop."""

import json
import secrets
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any

from pydantic_core import from_json

from novelprobe.errors import InputError

type Turns = Sequence[Mapping[str, Any]]
type Tools = Sequence[Mapping[str, Any]]  # as OpenAI's chat route takes them

BASE_MODEL_TEMPLATE = (
    "{{ bos_token or '' }}{% for message in messages %}"
    "{{ message['role'] | capitalize }}: {{ message['content'] }}\n\n"
    "{% endfor %}Assistant:"
)
CONTROL_ARGUMENTS = {
    *("chat_template", "tokenize", "messages", "tools", "add_generation_prompt", "continue_final_message"),
    *("strftime_now", "raise_exception", "namespace", "dict", "range"),
}
QUESTION = {"role": "user", "content": "Hello"}


class ChatTemplate:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer, self._special_tokens = tokenizer, tokenizer.special_tokens_map
        self._tracer = secrets.token_hex(12)  # shows where the template puts a text

    def source(self, tools: Tools = ()) -> str:
        """Some models have a second template for conversations with tools."""
        if not self._tokenizer.chat_template:
            return BASE_MODEL_TEMPLATE
        return str(self._tokenizer.get_chat_template(tools=tools or None))

    def render(self, messages: Turns, tools: Tools, arguments: Mapping[str, Any], **controls: object) -> str:
        if taken := sorted(arguments.keys() & {*CONTROL_ARGUMENTS, *self._special_tokens}):
            raise InputError(f"chat_template_kwargs: {taken[0]} cannot be set here.", "chat_template_kwargs")
        turns: list[Mapping[str, Any]] = []
        for role, group in groupby(messages, itemgetter("role")):
            run, is_dropped = list(group), role == "tool" and not self._renders_results
            turns += [_as_users_turn(run)] if is_dropped else map(self._as_rendered, run)
        if tools and not self.renders_tools:
            turns, tools = _with_tools_described(turns, tools), ()
        return self._render(turns, tools, {**arguments, **controls})

    def render_open(
        self, messages: Turns, tools: Tools, arguments: Mapping[str, Any], **controls: object
    ) -> str:
        """Up to the end of the last message's content, so that the model goes on with it."""
        last = {**messages[-1], "content": messages[-1]["content"] + self._tracer}
        text = self.render([*messages[:-1], last], tools, arguments, **controls)
        if self._tracer not in text:
            raise InputError("The model's chat template leaves out the message to be continued.", "messages")
        return text.rpartition(self._tracer)[0]

    @cached_property
    def renders_tools(self) -> bool:
        function = {
            "name": self._tracer,
            "description": "",
            "parameters": {"type": "object", "properties": {}},
        }
        return self._shows_tracer([QUESTION], [{"type": "function", "function": function}])

    @cached_property
    def _renders_calls(self) -> bool:
        return self._shows_tracer([QUESTION, _calling(self._tracer), _result("")])

    @cached_property
    def _renders_results(self) -> bool:
        """A template without tools may print any role, but its model knows no such role."""
        return self.renders_tools and self._shows_tracer([QUESTION, _calling("look"), _result(self._tracer)])

    def _as_rendered(self, turn: Mapping[str, Any]) -> Mapping[str, Any]:
        if turn.get("reasoning"):  # templates know it by three names
            turn = {**turn, "reasoning_content": turn["reasoning"], "thinking": turn["reasoning"]}
        if turn.get("tool_calls") and not self._renders_calls:
            calls = [f"<tool_call>\n{_json(call['function'])}\n</tool_call>" for call in turn["tool_calls"]]
            return {"role": turn["role"], "content": "\n".join(filter(None, [turn["content"], *calls]))}
        return turn

    def _shows_tracer(self, messages: Turns, tools: Tools = ()) -> bool:
        try:
            return self._tracer in self._render(messages, tools, {})
        except InputError:
            return False

    def _render(self, messages: Turns, tools: Tools, variables: Mapping[str, Any]) -> str:
        # apply_chat_template cannot be given a date: it lets no function reach the template.
        from transformers.utils.chat_template_utils import _compile_jinja_template

        template = _compile_jinja_template(self.source(tools))
        given = {"messages": messages, "tools": tools or None, "documents": None}
        try:
            return str(template.render({**self._special_tokens, **given, **variables}))
        except Exception as error:  # a template is a program, and a request chooses its inputs
            raise InputError(
                f"The model's chat template refuses these messages: {error}", "messages"
            ) from error


def with_decoded_calls(turn: Mapping[str, Any]) -> Mapping[str, Any]:
    """Templates take a call's arguments as an object. Those that are not JSON stay as they were written."""

    def decoded(function: Mapping[str, Any]) -> Mapping[str, Any]:
        try:
            return {**function, "arguments": from_json(function["arguments"] or "{}")}
        except ValueError:
            return function

    calls = [{**call, "function": decoded(call["function"])} for call in turn.get("tool_calls", ())]
    return {**turn, "tool_calls": calls} if calls else turn


def _as_users_turn(results: Turns) -> Mapping[str, Any]:
    """One turn for all of them, since some templates insist that roles alternate."""
    texts = (f"The function returned:\n{turn['content']}" for turn in results)
    return {"role": "user", "content": "\n\n".join(texts)}


def _with_tools_described(messages: Turns, tools: Tools) -> list[Mapping[str, Any]]:
    functions = "\n".join(_json(tool["function"]) for tool in tools)
    note = f"\n\nYou can call these functions:\n{functions}"
    last = max((at for at, turn in enumerate(messages) if turn["role"] == "user"), default=0)
    return [{**turn, "content": turn["content"] + note * (at == last)} for at, turn in enumerate(messages)]


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _calling(name: str) -> Mapping[str, Any]:
    call = {"id": "123456789", "type": "function", "function": {"name": name, "arguments": {}}}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def _result(text: str) -> Mapping[str, Any]:
    return {"role": "tool", "tool_call_id": "123456789", "content": text}
