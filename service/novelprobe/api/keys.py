"""API keys, each with its own policy and its own share of the caches."""

import hashlib
import tomllib
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from novelprobe.errors import InputError, first_problem
from novelprobe.files.text import read_lines
from novelprobe.references.index import ReferenceIndex
from novelprobe.serving.quotas import Limits
from novelprobe.settings import Mode, Settings
from novelprobe.verdicts.policy import Caller, Policy

ANONYMOUS = "anonymous"  # the one caller of a server with no keys


class KeyEntry(BaseModel):
    model_config = ConfigDict(extra="forbid")

    key: str = Field(min_length=1)
    name: str | None = Field(None, pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")
    admin: bool = False
    allow: list[Path] = []
    mode: Mode | None = None
    threshold: float | None = Field(None, ge=0, le=1)
    max_concurrency: int | None = Field(None, ge=1)
    tokens_per_minute: int | None = Field(None, ge=1)


class KeysFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    keys: list[KeyEntry] = Field(min_length=1)


class KeyRing:
    def __init__(self, settings: Settings) -> None:
        listed = [KeyEntry(key=key.get_secret_value()) for key in settings.api_keys]
        listed += _read_keys_file(settings.keys_file) if settings.keys_file else []
        entries = {_digest(entry.key.encode()): entry for entry in listed}
        if not (entries or settings.is_loopback or settings.allow_unauthenticated):
            raise InputError(
                f"Other machines can reach {settings.host}, so it needs API keys: set NOVELPROBE_API_KEYS "
                "or --keys-file, or waive them with --allow-unauthenticated."
            )

        @cache  # keys that list the same works share their index
        def opened(*paths: Path) -> tuple[ReferenceIndex, ...]:
            return (ReferenceIndex.open(list(paths)),) if paths else ()

        shared = Policy(
            settings.mode, settings.threshold, allowed=opened(*settings.allow), marker=settings.marker
        )
        self._anyone = None if entries else Caller(shared, name=ANONYMOUS, admin=True)
        self._callers = {}
        for scope, entry in entries.items():
            own = entry.model_dump(include={"mode", "threshold"}, exclude_none=True)
            policy = replace(shared, allowed=shared.allowed + opened(*entry.allow), **own)
            self._callers[scope] = Caller(policy, scope, entry.name or _default_name(entry.key), entry.admin)
        self._limits = {
            scope: Limits(each.max_concurrency, each.tokens_per_minute) for scope, each in entries.items()
        }
        self.names = [caller.name for caller in self._callers.values()] or [ANONYMOUS]
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise InputError(f"{settings.keys_file} has two keys named {repeated[0]}.")

    def caller_with(self, key: bytes) -> Caller | None:
        # Looking up a digest tells a timing observer nothing about the keys.
        return self._anyone or self._callers.get(_digest(key))

    def limits_of(self, caller: Caller) -> Limits:
        return self._limits.get(caller.scope, Limits())


def _default_name(key: str) -> str:
    """Metrics show it to anyone, so testing a guess against it costs more than asking the server."""
    return "key-" + hashlib.scrypt(key.encode(), salt=b"novelprobe", n=4096, r=8, p=1, dklen=4).hex()


def _digest(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()


def _read_keys_file(path: Path) -> list[KeyEntry]:
    try:
        entries = KeysFile.model_validate(tomllib.loads("".join(read_lines(path)))).keys
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not TOML: {error}") from None
    except ValidationError as error:
        fields = ", ".join(KeyEntry.model_fields)
        raise InputError(f"{path}: {first_problem(error)}. A key's fields are {fields}.") from None
    if len({entry.key for entry in entries}) < len(entries):
        raise InputError(f"{path} lists one key twice.")
    for entry in entries:
        entry.allow = [path.parent / work.expanduser() for work in entry.allow]
    return entries
