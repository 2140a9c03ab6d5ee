"""The one place where text becomes tokens, for serving, training and evaluation alike."""

import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import xxhash
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from novelprobe.model.channels import channel_of
from novelprobe.model.response_templates import find_response_template
from novelprobe.model.template import ChatTemplate, Tools, with_decoded_calls

if TYPE_CHECKING:
    from transformers.utils.chat_parsing.response_templates import ResponseTemplate

# Each has `role` and `content`. An assistant's may have `reasoning`, and `tool_calls` in OpenAI's shape.
type Messages = Sequence[Mapping[str, Any]]
# What a template takes for today, unless a user will read the answer. Scores and captures then never age.
FIXED_DATE = date(2026, 1, 15)


@dataclass(frozen=True)
class AnswerForm:
    """What an answer is held to."""

    schema: Mapping[str, Any] | None = None  # of its content
    is_strict: bool = False  # no keyword of the schema may be passed over
    must_call: bool = False
    parallel_calls: bool = True


@dataclass(frozen=True)
class Chat:
    """A conversation, with what else its chat template is given."""

    messages: Messages
    template_args: Mapping[str, Any] = field(default_factory=dict)
    today: date = FIXED_DATE
    tools: Tools = ()
    form: AnswerForm = AnswerForm()
    # Where the prompt ends: at the start of a new answer, or of that answer's content, which skips any
    # reasoning; inside the last message; or after it.
    ending: Literal["answer", "content", "open", "closed"] = "answer"

    def thinking(self, is_on: bool) -> Chat:
        return replace(self, template_args={**self.template_args, "enable_thinking": is_on})


# Bare messages take the template's defaults. A string is continued as it stands, with no template.
type Prompt = Chat | Messages | str


def user_turn(text: str) -> Messages:
    return [{"role": "user", "content": text}]


def as_chat(prompt: Chat | Messages) -> Chat:
    return prompt if isinstance(prompt, Chat) else Chat(prompt)


def without_thinking(prompt: Prompt) -> Prompt:
    """The prompt for a verdict: the answer's content comes next, and the date is the fixed one."""
    if isinstance(prompt, str):
        return prompt
    chat = as_chat(prompt).thinking(False)
    return replace(chat, today=FIXED_DATE, ending="content" if chat.ending == "answer" else chat.ending)


def wrapped(wrapper: str, text: str) -> str:
    """A text as the membership probe reads it, with no chat template."""
    return wrapper.replace("{text}", text.strip())


def prompt_text(prompt: Prompt) -> str:
    """Everything that the prompt's author wrote, or that a tool returned."""
    if isinstance(prompt, str):
        return prompt
    chat = as_chat(prompt)
    said = [[turn.get("reasoning"), turn["content"], turn.get("tool_calls")] for turn in chat.messages]
    return "\n".join(_strings([chat.tools, chat.form.schema, chat.template_args, said]))


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            if each is not None:
                yield from _strings(each)


class ChatTokenizer:
    """Only the chat template can produce special tokens: in users' text their spellings stay text."""

    def __init__(self, tokenizer: Any) -> None:
        self.pretrained, self.template = tokenizer, ChatTemplate(tokenizer)
        self.template_fingerprint = xxhash.xxh3_128_hexdigest(self.template.source().encode())
        self._markup, self._plain = map(_untruncated, [tokenizer.backend_tokenizer.to_str()] * 2)
        self._plain.encode_special_tokens = True
        self.longest_token = max(map(len, self._markup.get_vocab()))  # in characters
        self.added_tokens = self._markup.get_added_tokens_decoder()
        self.special_tokens = {at: each.content for at, each in self.added_tokens.items() if each.special}
        self._special_spelling = re.compile(
            "|".join(map(re.escape, sorted(self.special_tokens.values(), key=len, reverse=True))) or "(?!)"
        )
        self._marker = secrets.token_hex(16)
        self._hidden_spelling = re.compile(f"{self._marker}((?:[0-9a-f]{{2}})+?){self._marker}")

    @cached_property
    def can_think(self) -> bool:
        """Whether a prompt that lets the model think differs from one that does not."""
        chat = Chat(user_turn("Hello")).thinking(True)
        return self.encode(chat) != self.encode(without_thinking(chat))

    @cached_property
    def response_template(self) -> ResponseTemplate:
        from transformers.utils.chat_parsing.response_templates import load_response_template

        return load_response_template(find_response_template(self.pretrained, self.template))

    @property
    def can_call(self) -> bool:
        """Whether the model can be offered tools, and be understood when it chooses to call one."""
        return self.template.renders_tools and "tool_calls" in self.response_template.fields

    def encode(self, prompt: Prompt) -> tuple[int, ...]:
        if isinstance(prompt, str):
            return tuple(self._plain.encode_batch_fast([prompt])[0].ids)
        # Pieces alternate: rendered text, then a special token's spelling that a message contained.
        pieces = self._hidden_spelling.split(self._render(as_chat(prompt)))
        tokens: list[int] = []
        for position, piece in enumerate(pieces):
            if position % 2:
                tokens += self.encode_answer(bytes.fromhex(piece).decode())
            else:
                tokens += self.encode_markup(piece)
        return tuple(tokens)

    def encode_markup(self, text: str) -> list[int]:
        """For a template's own text only: here a special token's spelling is that token."""
        return list(self._markup.encode_batch_fast([text], add_special_tokens=False)[0].ids)

    def encode_answer(self, text: str) -> tuple[int, ...]:
        return tuple(self._plain.encode_batch_fast([text], add_special_tokens=False)[0].ids)

    def split_answer(self, text: str) -> tuple[tuple[int, ...], list[str]]:
        """The tokens of a written answer, and the piece of `text` that each one adds."""
        encoding = self._plain.encode(text, add_special_tokens=False)
        ends = [end for _, end in encoding.offsets[:-1]] + [len(text)] * bool(encoding.ids)
        return tuple(encoding.ids), [text[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._markup.decode(list(tokens)))

    def text_stream(self, context: Sequence[int] = ()) -> TextStream:
        return TextStream(self._markup, context)

    def _render(self, chat: Chat) -> str:
        given = self._hide([list(map(with_decoded_calls, chat.messages)), chat.tools, chat.template_args])
        render = self.template.render_open if chat.ending == "open" else self.template.render
        is_new_answer = chat.ending in ("answer", "content")
        text = render(*given, add_generation_prompt=is_new_answer, strftime_now=chat.today.strftime)
        if chat.ending != "content" or self.content_opening is None:
            return text
        # Whatever made the template start a thought, such as a switch in the system prompt, is undone.
        begun = self.response_template.truncate_past_last_anchor(text)
        return text if begun == text else text.removesuffix(begun) + self.content_opening

    @cached_property
    def content_opening(self) -> str | None:
        """What a thinking model's template puts between the start of an answer and its content."""
        if "reasoning" not in map(channel_of, self.response_template.fields):
            return None
        answered = Chat([*user_turn("Hello"), {"role": "assistant", "content": ""}], ending="open")
        text = self._render(answered.thinking(False))
        opening = self.response_template.truncate_past_last_anchor(text)
        return None if opening == text else opening

    def _hide(self, value: Any) -> Any:
        """transformers' `sanitize_control_tokens` is ten times slower, and leaves a schema's keys alone."""
        if isinstance(value, str):
            return self._special_spelling.sub(
                lambda spelling: f"{self._marker}{spelling[0].encode().hex()}{self._marker}", value
            )
        if isinstance(value, dict):
            return {self._hide(key): self._hide(each) for key, each in value.items()}
        return [self._hide(each) for each in value] if isinstance(value, list | tuple) else value


class TextStream:
    """Decodes token by token, holding back a character until all its bytes have come."""

    def __init__(self, tokenizer: Tokenizer, context: Sequence[int]) -> None:
        self._tokenizer = tokenizer
        self._stream = DecodeStream(skip_special_tokens=True)
        # Some tokenizers drop a leading space unless they have seen the token before it.
        for token in context[-4:]:
            self.add(token)

    def add(self, token: int) -> str:
        return self._stream.step(self._tokenizer, token) or ""


def _untruncated(definition: str) -> Tokenizer:
    copy = Tokenizer.from_str(definition)
    copy.no_truncation()
    copy.no_padding()
    return copy
