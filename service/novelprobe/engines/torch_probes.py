"""Runs a perceptron's ONNX file with torch, so that only its scores leave the GPU.

ONNX Runtime would need another package for that, and would wait for the GPU at each call.
"""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch

from novelprobe.probes.probe import Probe

TOLERANCE = 1e-4


def _gemm(left: Any, right: Any, bias: Any, transA: int = 0, transB: int = 0, **factors: Any) -> Any:
    return torch.addmm(bias, left.T if transA else left, right.T if transB else right, **factors)


OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": torch.add,
    "Sub": torch.sub,
    "Mul": torch.mul,
    "Gemm": _gemm,
    "Gelu": lambda inputs, approximate=b"none": torch.nn.functional.gelu(
        inputs, approximate=approximate.decode()
    ),
    "Reshape": lambda inputs, shape, allowzero=0: inputs.reshape(shape),
    "Squeeze": torch.squeeze,
    "Sigmoid": torch.sigmoid,
}


class TorchNetwork:
    def __init__(self, network: bytes, device: torch.device) -> None:
        import onnx

        graph = onnx.load_from_string(network).graph
        if graph.node[-1].op_type != "Sigmoid":
            raise ValueError("nothing holds its scores within [0, 1]")
        self._output = graph.node[-1].output[0]
        self._steps = [
            (
                OPERATORS[node.op_type],
                list(node.input),
                {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute},
                node.output[0],
            )
            for node in graph.node
        ]
        arrays = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
        self._constants = {
            name: each.tolist() if each.dtype.kind == "i" else torch.tensor(each, device=device)
            for name, each in arrays.items()
        }

    def __call__(self, states: torch.Tensor) -> torch.Tensor:
        values = self._constants | {"states": states}
        for operator, inputs, attributes, output in self._steps:
            values[output] = operator(*(values[name] for name in inputs), **attributes)
        scores: torch.Tensor = values[self._output].reshape(len(states))
        return scores


_networks: WeakKeyDictionary[Probe, dict[torch.device, TorchNetwork | None]] = WeakKeyDictionary()


def network_for(probe: Probe, states: torch.Tensor) -> TorchNetwork | None:
    """For such states, if it gives ONNX Runtime's scores. Any other probe runs there, on the CPU."""
    known = _networks.setdefault(probe, {})
    if states.device not in known:
        trial = torch.randn((3, *states.shape[1:]), generator=torch.Generator().manual_seed(0))
        try:
            network = TorchNetwork(probe.network, states.device)
            errors = network(trial.to(states)).cpu().numpy() - probe.read(trial.numpy())
            agrees = abs(errors).max() < TOLERANCE
        except Exception:  # ONNX Runtime's errors share no narrower base
            agrees = False
        known[states.device] = network if agrees else None
    return known[states.device]
