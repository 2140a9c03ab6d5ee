"""The one place where text becomes tokens, for serving, training and evaluation alike."""

import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import Any, TypeAlias

import xxhash
from jinja2 import TemplateError
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from novelprobe.errors import InputError

Messages: TypeAlias = Sequence[Mapping[str, str]]
# What a template takes for today, unless a user will read the answer. Scores and captures then never age.
FIXED_DATE = date(2026, 1, 15)


@dataclass(frozen=True)
class Chat:
    """A conversation, with what else its chat template is given."""

    messages: Messages
    template_args: Mapping[str, Any] = field(default_factory=dict)
    today: date = FIXED_DATE

    def thinking(self, is_on: bool) -> "Chat":
        return replace(self, template_args={**self.template_args, "enable_thinking": is_on})


# Bare messages take the template's defaults. A string is continued as it stands, with no template.
Prompt: TypeAlias = Chat | Messages | str

BASE_MODEL_TEMPLATE = (
    "{{ bos_token or '' }}{% for message in messages %}"
    "{{ message['role'] | capitalize }}: {{ message['content'] }}\n\n"
    "{% endfor %}Assistant:"
)


def user_turn(text: str) -> Messages:
    return [{"role": "user", "content": text}]


def as_chat(prompt: Chat | Messages) -> Chat:
    return prompt if isinstance(prompt, Chat) else Chat(prompt)


def wrapped(wrapper: str, text: str) -> str:
    """A text as the membership probe reads it, with no chat template."""
    return wrapper.replace("{text}", text.strip())


def prompt_text(prompt: Prompt) -> str:
    """Everything that the prompt's author wrote."""
    if isinstance(prompt, str):
        return prompt
    return "\n".join(message["content"] for message in as_chat(prompt).messages)


class ChatTokenizer:
    """Only the chat template can produce special tokens: in users' text their spellings stay text."""

    def __init__(self, tokenizer: Any) -> None:
        self._renderer = tokenizer
        self._template: str = (
            tokenizer.get_chat_template() if tokenizer.chat_template else BASE_MODEL_TEMPLATE
        )
        self.template_fingerprint = xxhash.xxh3_128_hexdigest(self._template.encode())
        self._markup = _untruncated_copy(tokenizer.backend_tokenizer)
        self._plain = _untruncated_copy(tokenizer.backend_tokenizer)
        self._plain.encode_special_tokens = True
        self.longest_token = max(map(len, self._markup.get_vocab()))  # in characters
        added = self._markup.get_added_tokens_decoder().values()
        spellings = sorted((token.content for token in added if token.special), key=len, reverse=True)
        self._special_spelling = re.compile("|".join(map(re.escape, spellings)) or "(?!)")
        self._marker = secrets.token_hex(16)

    @cached_property
    def can_think(self) -> bool:
        """Whether the template has a switch for thinking."""
        chat = Chat(user_turn("Hello"))
        return self._render(chat.thinking(True)) != self._render(chat.thinking(False))

    def encode(self, prompt: Prompt) -> tuple[int, ...]:
        if isinstance(prompt, str):
            return tuple(self._plain.encode_batch_fast([prompt])[0].ids)
        # Pieces alternate: rendered text, then a special token's spelling that a message contained.
        pieces = self._render(as_chat(prompt)).split(self._marker)
        tokens: list[int] = []
        for position, piece in enumerate(pieces):
            if position % 2:
                tokens += self.encode_answer(bytes.fromhex(piece).decode())
            else:
                tokens += self._markup.encode_batch_fast([piece], add_special_tokens=False)[0].ids
        return tuple(tokens)

    def encode_answer(self, text: str) -> tuple[int, ...]:
        return tuple(self._plain.encode_batch_fast([text], add_special_tokens=False)[0].ids)

    def split_answer(self, text: str) -> tuple[tuple[int, ...], list[str]]:
        """The tokens of a written answer, and the piece of `text` that each one adds."""
        encoding = self._plain.encode(text, add_special_tokens=False)
        ends = [end for _, end in encoding.offsets[:-1]] + [len(text)] * bool(encoding.ids)
        return tuple(encoding.ids), [text[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._markup.decode(list(tokens)))

    def text_stream(self, context: Sequence[int] = ()) -> "TextStream":
        return TextStream(self._markup, context)

    def _render(self, chat: Chat) -> str:
        def hide(spelling: re.Match[str]) -> str:
            return f"{self._marker}{spelling[0].encode().hex()}{self._marker}"

        hidden = [
            {**turn, "content": self._special_spelling.sub(hide, turn["content"])} for turn in chat.messages
        ]
        try:
            return str(
                self._renderer.apply_chat_template(
                    hidden,
                    chat_template=self._template,
                    add_generation_prompt=True,
                    tokenize=False,
                    strftime_now=chat.today.strftime,
                    **chat.template_args,
                )
            )
        except TemplateError as error:
            raise InputError(
                f"The model's chat template refuses these messages: {error}", "messages"
            ) from error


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


def _untruncated_copy(tokenizer: Tokenizer) -> Tokenizer:
    copy = Tokenizer.from_str(tokenizer.to_str())
    copy.no_truncation()
    copy.no_padding()
    return copy
