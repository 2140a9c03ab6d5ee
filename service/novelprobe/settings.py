"""The server's options. Each is also an environment variable: --redis-url is NOVELPROBE_REDIS_URL."""

import ipaddress
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict, SettingsError

from novelprobe.errors import InputError

type Mode = Literal["annotate", "redact", "block"]  # from the loosest to the strictest
# Each is a package in `engines`, named after its library, whose `engine` module has a `start`.
type EngineName = Literal["transformers", "vllm"]
type Seconds = Annotated[float, Field(gt=0, le=1e6)]

MODES: tuple[Mode, ...] = get_args(Mode.__value__)
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_MARKER = "[recitation removed]"
OFFLINE = "x-novelprobe-offline"  # the header of requests that are counted apart from live traffic


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="NOVELPROBE_", env_ignore_empty=True, frozen=True)

    model: str = DEFAULT_MODEL
    engine: EngineName = "transformers"
    engine_args: dict[str, Any] = {}
    probe: Annotated[list[Path], NoDecode] = []
    references: Annotated[list[Path], NoDecode] = []
    allow: Annotated[list[Path], NoDecode] = []
    mode: Mode = "annotate"
    marker: str = Field(DEFAULT_MARKER, max_length=200)
    threshold: float | None = Field(None, ge=0, le=1)
    redis_url: SecretStr | None = None
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    api_keys: Annotated[list[SecretStr], NoDecode] = []
    keys_file: Path | None = None
    allow_unauthenticated: bool = False
    cors_origins: Annotated[list[str], NoDecode] = []
    max_findings: int = Field(10_000, ge=1)
    keep_text_seconds: int = Field(0, ge=0)
    max_queue: int = Field(256, ge=1)
    max_batch: int = Field(1000, ge=1)
    max_body_bytes: int = Field(4 << 20, ge=1)
    default_max_tokens: int = Field(4096, ge=1)
    request_timeout: Seconds = 3600
    client_timeout: Seconds = 75  # longer than load balancers' usual 60, so they close idle connections first
    drain_timeout: Seconds = 60

    @field_validator("probe", "references", "allow", mode="before")
    @classmethod
    def _split_paths(cls, value: Any) -> Any:
        return [part for part in value.split(os.pathsep) if part] if isinstance(value, str) else value

    @field_validator("api_keys", "cors_origins", mode="before")
    @classmethod
    def _split_at_commas(cls, value: Any) -> Any:
        return (
            [each.strip() for each in value.split(",") if each.strip()] if isinstance(value, str) else value
        )

    @field_validator("cors_origins")
    @classmethod
    def _as_browsers_send_them(cls, origins: list[str]) -> list[str]:
        origins = [origin.lower().removesuffix("/") for origin in origins]
        if not all(re.fullmatch(r"\*|[a-z][a-z+.-]*://[^/*\s]+", origin) for origin in origins):
            raise ValueError("an origin is a scheme and a host with no path, such as https://example.com")
        return origins

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


def read_settings(**options: Any) -> Settings:
    """Options that were not given fall back to the environment, then to the defaults."""
    try:
        return Settings(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        raise InputError(
            f"--{name.replace('_', '-')} (NOVELPROBE_{name.upper()}): {problem['msg']}."
        ) from None
    except SettingsError:
        raise InputError("NOVELPROBE_ENGINE_ARGS must be a JSON object.") from None
