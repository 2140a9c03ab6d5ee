"""What makes the embedded engine fast on a GPU. Its modules import Triton, which a CPU's torch lacks."""

from functools import cache

import structlog
import torch

log = structlog.get_logger()


def suits(tensor: torch.Tensor) -> bool:
    return tensor.is_cuda and _runs_triton(tensor.device)


@cache
def _runs_triton(device: torch.device) -> bool:
    try:
        from novelprobe.engines.transformers.gpu import kernels

        kernels.swiglu(*(torch.zeros((1, width), dtype=torch.bfloat16, device=device) for width in (32, 16)))
    except Exception as error:  # Triton's errors share no narrower base
        log.warning("The engine is slower without Triton, which needs a C compiler", cause=repr(error))
        return False
    return torch.cuda.get_device_capability(device) >= (8, 0)  # older ones cannot multiply in bfloat16
