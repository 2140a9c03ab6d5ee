"""API keys, each with its own policy and its own share of the caches."""

import hashlib
import tomllib
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from novelprobe.errors import InputError, first_problem
from novelprobe.files.text import read_lines
from novelprobe.settings import Mode, Settings
from novelprobe.verdicts.policy import Caller, Policy


class KeyEntry(BaseModel):
    model_config = ConfigDict(extra="forbid")

    key: str = Field(min_length=1)
    mode: Mode | None = None
    threshold: float | None = Field(None, ge=0, le=1)


class KeysFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    keys: list[KeyEntry] = Field(min_length=1)


class KeyRing:
    def __init__(self, settings: Settings) -> None:
        entries = [KeyEntry(key=key.get_secret_value()) for key in settings.api_keys]
        entries += _read_keys_file(settings.keys_file) if settings.keys_file else []
        if not (entries or settings.is_loopback or settings.allow_unauthenticated):
            raise InputError(
                f"Other machines can reach {settings.host}, so it needs API keys: set NOVELPROBE_API_KEYS "
                "or --keys-file, or waive them with --allow-unauthenticated."
            )
        self._anyone = None if entries else Caller(Policy(settings.mode, settings.threshold))
        self._callers = {}
        for entry in entries:
            threshold = settings.threshold if entry.threshold is None else entry.threshold
            scope = _digest(entry.key.encode())
            self._callers[scope] = Caller(Policy(entry.mode or settings.mode, threshold), scope)

    def caller_with(self, key: bytes) -> Caller | None:
        # Looking up a digest tells a timing observer nothing about the keys.
        return self._anyone or self._callers.get(_digest(key))


def _digest(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()


def _read_keys_file(path: Path) -> list[KeyEntry]:
    try:
        entries = KeysFile.model_validate(tomllib.loads("".join(read_lines(path)))).keys
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not TOML: {error}") from None
    except ValidationError as error:
        raise InputError(f"{path}: {first_problem(error)}.") from None
    if len({entry.key for entry in entries}) < len(entries):
        raise InputError(f"{path} lists one key twice.")
    return entries
