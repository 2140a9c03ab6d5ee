"""Builds vLLM's configuration, and refuses what cannot be audited."""

from collections.abc import Mapping, Sequence
from typing import Any

from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.model_executor.models.interfaces import supports_eagle3
from vllm.usage.usage_lib import UsageContext

from novelprobe.engines.vllm import wire
from novelprobe.errors import InputError
from novelprobe.model.hosted import HostedModel, has_long_rope
from novelprobe.model.readers import Reader

OWN_CLASSES = "NovelProbe reads states and gates requests in its own worker and scheduler"
OTHER_MODEL = "the probes were checked against the model's own files, which this would change"
REFUSED_OPTIONS = {
    "model": "the model is chosen with --model",
    "worker_cls": OWN_CLASSES,
    "scheduler_cls": OWN_CLASSES,
    "speculative_config": "speculative decoding takes over the auxiliary states that probes read",
    "kv_transfer_config": "a prompt that is prefilled elsewhere leaves no states here",
    "quantization": OTHER_MODEL + "; serve a quantized checkpoint, with probes trained on it",
    "hf_overrides": OTHER_MODEL,
    "logprobs_mode": "watch needs the model's raw log-probabilities",
    "runner": "only generation is audited",
    "trust_remote_code": "a model's remote code is never run",
}


def build_config(
    model: HostedModel, arguments: Mapping[str, Any], layers: Sequence[int], readers: Sequence[Reader]
) -> Any:
    for name, reason in REFUSED_OPTIONS.items():
        if arguments.get(name):
            raise InputError(f"--engine-args: {name} cannot be used: {reason}.")
    # additional_config is part of the compile cache's key, and worker_cls is not.
    additional = {**arguments.get("additional_config", {}), wire.KEY: sorted({*layers, model.depth})}
    ours: dict[str, Any] = {"model": str(model.folder), "generation_config": "vllm"}
    ours |= {"additional_config": additional, "skip_tokenizer_init": False}  # structured outputs need it
    ours |= {"worker_cls": f"{__package__}.worker.AuditedWorker", "language_model_only": True}
    # Mistral's folders hold a second copy of everything in its own format, which the fingerprint ignores.
    ours |= {"config_format": "hf", "tokenizer_mode": "hf", "load_format": arguments.get("load_format", "hf")}
    config = _create({**arguments, **ours})
    if not _gives_states(config) and "model_impl" not in arguments:
        # vLLM can also run transformers' code for a model, and then it gives the states of any.
        config = _create({**arguments, **ours, "model_impl": "transformers"})
    _check(config, model)
    _keep_query_scaling(config.model_config)
    config.additional_config = wire.AdditionalConfig(config.additional_config)
    config.additional_config.readers = {wire.key_of(reader): wire.describe(reader) for reader in readers}

    # Asked for outright, async scheduling holds even on a platform that would turn it off.
    is_async = bool(arguments.get("async_scheduling") or config.scheduler_config.async_scheduling)
    config.scheduler_config.async_scheduling = is_async
    config.scheduler_config.scheduler_cls = f"{__package__}.scheduler.{'Async' * is_async}GatingScheduler"
    return config


def _create(arguments: Mapping[str, Any]) -> Any:
    try:
        # This context gives the batch sizes of `vllm serve`, which on a large GPU are several times larger.
        return AsyncEngineArgs(**arguments).create_engine_config(UsageContext.OPENAI_API_SERVER)
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"vLLM refuses this model or --engine-args: {error}") from error


def _gives_states(config: Any) -> bool:
    settings = config.model_config
    return bool(supports_eagle3(settings.registry.resolve_model_cls(settings.architectures, settings)[0]))


def _keep_query_scaling(settings: Any) -> None:
    """Ministral 3 and Llama 4 scale the queries of late positions, and vLLM looks elsewhere for how."""
    own = settings.hf_text_config
    rope = getattr(own, "rope_parameters", None) or {}
    if beta := rope.get("llama_4_scaling_beta"):
        own.llama_4_scaling = rope | {"beta": beta}
    if hasattr(own, "attn_temperature_tuning"):
        settings.override_generation_config["attn_temperature_tuning"] = own.attn_temperature_tuning


def _check(config: Any, model: HostedModel) -> None:
    parallel = config.parallel_config
    if parallel.pipeline_parallel_size > 1 or parallel.prefill_context_parallel_size > 1:
        raise InputError(
            "--engine-args: pipeline and prefill-context parallelism cannot be audited: they spread a "
            "prompt's states over several workers. Use tensor_parallel_size."
        )
    if config.speculative_config:
        raise InputError(f"--engine-args: {REFUSED_OPTIONS['speculative_config']}.")
    if (
        has_long_rope(config.model_config.hf_text_config)
        and config.model_config.max_model_len > model.max_positions
    ):
        raise InputError(
            f"--engine-args: max_model_len can be at most {model.max_positions} for {model.id}, because "
            "a larger one changes the states of every prompt."
        )
    if not _gives_states(config):
        raise InputError(f"vLLM's own code for {model.id} gives no hidden states. Leave model_impl unset.")
