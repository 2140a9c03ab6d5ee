"""Finds a model's files and says which model they are, without loading it."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xxhash
from safetensors import SafetensorError

from novelprobe.errors import InputError
from novelprobe.files.store import cache_folder
from novelprobe.model.adapters import ADAPTER_WEIGHTS, base_of, merged_folder

if TYPE_CHECKING:
    from novelprobe.model.tokenizer import ChatTokenizer

WEIGHT_PATTERNS = ("model*.safetensors", "pytorch_model*.bin")
SUPPORT_PATTERNS = ("*.json", "*.jinja", "*.txt", "*.model")


@dataclass(frozen=True)
class HostedModel:
    id: str
    folder: Path
    tokenizer: ChatTokenizer
    weights_fingerprint: str
    depth: int
    hidden_size: int
    vocab_size: int
    max_positions: int
    end_tokens: frozenset[int]

    @property
    def all_layers(self) -> tuple[int, ...]:
        return tuple(range(self.depth + 1))

    def layers_at(self, depths: Iterable[float]) -> tuple[int, ...]:
        """The layers at these shares of the model's depth."""
        return tuple(sorted({round(depth * self.depth) for depth in depths}))


def find_model(model_id: str) -> HostedModel:
    """Takes the Hugging Face id or the folder of a model or a PEFT adapter. Remote code is never run."""
    from transformers import AutoConfig, AutoTokenizer, GenerationConfig

    from novelprobe.model.tokenizer import ChatTokenizer

    try:
        weights = _weight_files(model_id)
        folder = weights[0].parent
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False).get_text_config()
        # Where mistral-common is installed, its tokenizer would be chosen, and it has no chat template.
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False, mistral_format=False)
        fingerprint = _remembered_fingerprint(weights)
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(f"Cannot load the model {model_id}: {error}") from error

    has_defaults = (folder / "generation_config.json").exists()
    ends = getattr(GenerationConfig.from_pretrained(folder) if has_defaults else config, "eos_token_id", None)
    ends = [*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id]  # as in vLLM
    return HostedModel(
        id=model_id,
        folder=folder,
        tokenizer=ChatTokenizer(tokenizer),
        weights_fingerprint=fingerprint,
        depth=config.num_hidden_layers,
        hidden_size=config.hidden_size,
        vocab_size=config.vocab_size,
        max_positions=_max_positions(config),
        end_tokens=frozenset(each for each in ends if each is not None),
    )


def has_long_rope(config: Any) -> bool:
    """Past its original length, it encodes even the first positions anew, which no KV cache can follow."""
    return (getattr(config, "rope_parameters", None) or {}).get("rope_type") == "longrope"


def _max_positions(config: Any) -> int:
    if has_long_rope(config):
        return int(config.rope_parameters["original_max_position_embeddings"])
    return getattr(config, "max_position_embeddings", 2048)


def _weight_files(model_id: str) -> list[Path]:
    files = _first_found(model_id, (*WEIGHT_PATTERNS, ADAPTER_WEIGHTS))
    if files[0].name != ADAPTER_WEIGHTS:
        return files
    base_id = base_of(adapter := files[0].parent)
    try:
        base = _first_found(base_id, WEIGHT_PATTERNS)[0].parent
    except (OSError, ValueError) as error:
        raise ValueError(f"its base model {base_id} cannot be loaded: {error}") from error
    return _first_found(str(merged_folder(adapter, base)), WEIGHT_PATTERNS)


def _first_found(model_id: str, patterns: tuple[str, ...]) -> list[Path]:
    from huggingface_hub import snapshot_download

    if model_id.startswith((".", "/", "~")) and not Path(model_id).is_dir():  # no id begins so
        raise FileNotFoundError("there is no such folder")
    for pattern in patterns:
        folder = Path(model_id)
        if not folder.is_dir():
            folder = Path(snapshot_download(model_id, allow_patterns=[pattern, *SUPPORT_PATTERNS]))
        if files := sorted(folder.glob(pattern)):
            return files
    raise FileNotFoundError(f"it has no file named {' or '.join(patterns)}")


def _remembered_fingerprint(files: list[Path]) -> str:
    """Reading a large model takes minutes. Any write to a file moves its ctime, which no program can set."""
    stats = {file.resolve(): file.stat() for file in files}
    identity = repr(
        [(str(path), stat.st_ino, stat.st_size, stat.st_ctime_ns) for path, stat in stats.items()]
    )
    name = f"fingerprint-{xxhash.xxh3_128_hexdigest(identity.encode())}"
    with suppress(OSError, ValueError):
        if re.fullmatch("[0-9a-f]{32}", known := (cache_folder() / name).read_text()):
            return known
    fingerprint = _fingerprint(files)
    with suppress(OSError):
        (cache_folder() / name).write_text(fingerprint)
    return fingerprint


def _fingerprint(files: list[Path]) -> str:
    """Hashes every tensor's values in bfloat16, so re-saving, re-sharding and widening keep the result."""
    import torch
    from transformers.modeling_utils import load_state_dict

    digests = {
        xxhash.xxh3_128_digest(tensor.to(torch.bfloat16).flatten().view(torch.uint8).numpy().data)
        for file in files
        for tensor in load_state_dict(file).values()
    }
    return xxhash.xxh3_128_hexdigest(b"".join(sorted(digests)))
