"""Builds vLLM's configuration, and refuses what cannot be audited."""

from collections.abc import Mapping, Sequence
from typing import Any

from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.model_executor.models.interfaces import supports_eagle3
from vllm.usage.usage_lib import UsageContext

from novelprobe.engines.vllm import wire
from novelprobe.errors import InputError
from novelprobe.model.hosted import HostedModel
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
    ours["additional_config"] = additional
    ours |= {"worker_cls": f"{__package__}.worker.AuditedWorker", "skip_tokenizer_init": True}
    ours |= {"language_model_only": True}  # an image processor would need the tokenizer
    try:
        # This context gives the batch sizes of `vllm serve`, which on a large GPU are several times larger.
        config = AsyncEngineArgs(**{**arguments, **ours}).create_engine_config(UsageContext.OPENAI_API_SERVER)
    except (TypeError, ValueError) as error:
        raise InputError(f"vLLM refuses --engine-args: {error}") from error
    _check(config, model)
    config.additional_config = wire.AdditionalConfig(config.additional_config)
    config.additional_config.readers = {wire.key_of(reader): wire.describe(reader) for reader in readers}

    # Asked for outright, async scheduling holds even on a platform that would turn it off.
    is_async = bool(arguments.get("async_scheduling") or config.scheduler_config.async_scheduling)
    config.scheduler_config.async_scheduling = is_async
    config.scheduler_config.scheduler_cls = f"{__package__}.scheduler.{'Async' * is_async}GatingScheduler"
    return config


def _check(config: Any, model: HostedModel) -> None:
    parallel, settings = config.parallel_config, config.model_config
    if parallel.pipeline_parallel_size > 1 or parallel.prefill_context_parallel_size > 1:
        raise InputError(
            "--engine-args: pipeline and prefill-context parallelism cannot be audited: they spread a "
            "prompt's states over several workers. Use tensor_parallel_size."
        )
    if config.speculative_config:
        raise InputError(f"--engine-args: {REFUSED_OPTIONS['speculative_config']}.")
    network, name = settings.registry.resolve_model_cls(settings.architectures, settings)
    if not supports_eagle3(network):
        raise InputError(f"vLLM's {name} gives no hidden states, so {model.id} needs --engine transformers.")
