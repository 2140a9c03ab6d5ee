"""Loads the weights and picks the fastest runner that reproduces transformers' own results."""

import ctypes
import platform
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import structlog
import torch
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
)
from transformers.quantizers.auto import AutoHfQuantizer

from novelprobe.engines.protocol import Job, Sampling
from novelprobe.engines.reading import PendingRead
from novelprobe.engines.transformers.attention import ATTENTION_NAME
from novelprobe.engines.transformers.choices import summarize
from novelprobe.engines.transformers.llama import FusedLlama
from novelprobe.engines.transformers.packing import pack_linears
from novelprobe.engines.transformers.runner import BatchedRunner, SerialRunner, SharedCacheNetwork
from novelprobe.engines.transformers.scheduler import Scheduler
from novelprobe.engines.transformers.sequence import Sequence
from novelprobe.engines.transformers.shares import StepSize
from novelprobe.errors import InputError, first_problem
from novelprobe.model.hosted import HostedModel
from novelprobe.model.readers import Reader

log = structlog.get_logger()

MOST_GPU_TOKENS = 1 << 20  # each also takes the host's memory, in the prefix tree
TRIAL_PROMPTS = [(50, 60, 70), (50, 60, 90), (110, 120, 130)]


class EngineOptions(BaseModel):
    """The embedded engine's `--engine-args`. Unset ones depend on the device."""

    model_config = ConfigDict(extra="forbid")

    device: str | None = Field(None, pattern=r"^(cpu|cuda(:\d+)?)$")
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    kv_cache_memory_bytes: int | None = Field(None, gt=0)
    max_num_batched_tokens: int | None = Field(None, ge=4)
    max_model_len: int | None = Field(None, ge=2)


def read_options(arguments: Mapping[str, Any]) -> EngineOptions:
    try:
        return EngineOptions.model_validate(arguments)
    except ValidationError as error:
        raise InputError(
            f"--engine-args: {first_problem(error)}. The options are {', '.join(EngineOptions.model_fields)}."
        ) from error


@dataclass(frozen=True)
class LoadedModel:
    runner: BatchedRunner | SerialRunner
    scheduler: Scheduler
    dtype: str
    context_length: int


def load_model(model: HostedModel, options: EngineOptions, readers: Iterable[Reader]) -> LoadedModel:
    device = torch.device(options.device or ("cuda" if torch.cuda.is_available() else "cpu"))
    if on_gpu := device.type == "cuda":
        torch.cuda.set_device(device.index or 0)  # Triton uses this thread's own
    config = AutoConfig.from_pretrained(model.folder, trust_remote_code=False)
    dtype = options.dtype or ("bfloat16" if on_gpu or _is_quick_in_bfloat16(config) else "float32")
    network = _read_network(model, config, dtype).to(device).requires_grad_(False)

    capacity = _cache_capacity(network, options)
    if batched := _try_batching(network):
        network = batched  # so that the layers which packing replaces are freed one by one
        pack_linears(network)
    else:
        log.warning("This architecture runs one request at a time in each step, with no shared prefixes")
    _release_freed_memory()
    runner = BatchedRunner(network, capacity) if batched else SerialRunner(network)
    # No request should wait while these compile or load.
    summarize(torch.zeros((1, 1), dtype=getattr(torch, dtype), device=device), True)
    for reader in readers:
        PendingRead(reader, torch.zeros((1, len(reader.layers), model.hidden_size), device=device))
    step = StepSize(4096, 256, 4 * model.hidden_size) if on_gpu else StepSize(256, 24, model.hidden_size)
    step = replace(step, most=options.max_num_batched_tokens or step.most)
    return LoadedModel(
        runner=runner,
        scheduler=Scheduler(capacity, step, bool(batched)),
        dtype=dtype,
        context_length=min(model.max_positions, capacity, options.max_model_len or capacity),
    )


def _is_quick_in_bfloat16(config: Any) -> bool:
    """Only a model that was published in bfloat16, so that no weight is rounded."""
    has = torch.cpu.get_capabilities()
    return config.dtype == torch.bfloat16 and bool(has.get("avx512_bf16") or has.get("amx_bf16"))


def _read_network(model: HostedModel, config: Any, dtype: str) -> Any:
    quantization = getattr(config, "quantization_config", None)
    if quantization and not AutoHfQuantizer.supports_quant_method(quantization):  # it would drop the scales
        raise InputError(f"transformers does not know how {model.id} is quantized. Use --engine vllm.")
    # transformers can open some models that also see images only as a whole.
    is_whole = type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING and hasattr(config, "vision_config")
    loader: Any = AutoModelForImageTextToText if is_whole else AutoModelForCausalLM
    try:
        network, found = loader.from_pretrained(
            model.folder, dtype=dtype, trust_remote_code=False, output_loading_info=True
        )
    except (OSError, ValueError, RuntimeError, ImportError) as error:  # the last is a quantized model's
        raise InputError(f"Cannot load {model.id} as a causal language model: {error}") from error
    if missing := found["missing_keys"]:  # which transformers fills with random numbers
        raise InputError(f"Cannot load {model.id}: its files lack the weights {min(missing)}.")
    return network


def _release_freed_memory() -> None:
    """glibc keeps what loading and packing have freed, which is a fifth of the weights' size."""
    torch.cuda.empty_cache()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _cache_capacity(network: Any, options: EngineOptions) -> int:
    each = _cache_bytes_per_token(network)
    if options.kv_cache_memory_bytes or network.device.type == "cpu":
        return (options.kv_cache_memory_bytes or 2 << 30) // each
    return min(torch.cuda.mem_get_info()[0] // 2 // each, MOST_GPU_TOKENS)


def _cache_bytes_per_token(network: Any) -> int:
    config = network.config.get_text_config()
    heads = getattr(config, "num_attention_heads", 1)
    head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
    key_heads = getattr(config, "num_key_value_heads", None) or heads
    return int(2 * config.num_hidden_layers * key_heads * head_size * network.dtype.itemsize)


def _try_batching(network: Any) -> torch.nn.Module | None:
    """The fastest form of the network on the shared cache that is still the same model, if any is."""
    config = network.config.get_text_config()
    # These differ from plain attention only on inputs longer or sharper than the trial below.
    if (
        not network.is_backend_compatible()
        or not set(getattr(config, "layer_types", None) or ()) <= {"full_attention", "sliding_attention"}
        or getattr(config, "attn_logit_softcapping", None)
    ):
        return None
    own_attention = network.config._attn_implementation
    with torch.inference_mode():
        expected = network(torch.tensor(TRIAL_PROMPTS, device=network.device)).logits[:, -1].float()
    if FusedLlama.suits(network) and _agrees(fused := FusedLlama(network), expected):
        return fused
    network.set_attn_implementation(ATTENTION_NAME)
    if _agrees(general := SharedCacheNetwork(network), expected):
        return general
    network.set_attn_implementation(own_attention)
    return None


@torch.inference_mode()
def _agrees(network: torch.nn.Module, expected: torch.Tensor) -> bool:
    scheduler = Scheduler(capacity=64, step=StepSize(64), is_batched=True)
    scheduler.waiting = [Sequence(Job(prompt, Sampling(1))) for prompt in TRIAL_PROMPTS]
    try:
        actual = BatchedRunner(network, 64).forward(scheduler.schedule()).logits
    except TypeError, RuntimeError, AttributeError:
        return False
    tolerance = 1e-2 if actual.dtype == torch.float32 else 1e-1
    # In 16 bits, rounding alone can move one prompt's logits far, and most of all their mean.
    errors = (actual.float() - expected).std(dim=1) / expected.std(dim=1)
    return bool(errors.median() <= tolerance)
