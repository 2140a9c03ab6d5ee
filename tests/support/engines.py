"""Each engine, set up so small that prompts are chunked and long answers are preempted."""

from importlib.util import find_spec

import pytest

KV_BYTES_PER_TOKEN = 2048
SMALL = {"dtype": "float32", "max_num_batched_tokens": 32, "kv_cache_memory_bytes": 256 * KV_BYTES_PER_TOKEN}
VLLM = SMALL | {
    **{"max_model_len": 192, "block_size": 32, "max_num_seqs": 8},
    **{"enforce_eager": True, "kernel_config": {"enable_jit_warmup": False}},
}
EXTENDED = {"worker_extension_cls": "support.vllm_worker.Extension"}
ENGINES = {
    "transformers": ("transformers", SMALL),
    "vllm": ("vllm", VLLM),
    "vllm-async-tensor-parallel": (
        "vllm",
        VLLM
        | {
            "async_scheduling": True,
            "tensor_parallel_size": 2,
            "kv_cache_memory_bytes": 128 * KV_BYTES_PER_TOKEN,
        },
    ),
}
NEEDS_VLLM = [pytest.mark.vllm, pytest.mark.skipif(not find_spec("vllm"), reason="vLLM is not installed")]


def marks_for(name):
    return NEEDS_VLLM if ENGINES[name][0] == "vllm" else []
