"""Replays a small step as one CUDA graph. Launching its kernels one by one takes longer than they run."""

from array import array
from dataclasses import dataclass

import structlog
import torch

from novelprobe.engines.protocol import Job
from novelprobe.engines.transformers.attention import StepLayout
from novelprobe.engines.transformers.gpu.attention import GpuAttention
from novelprobe.engines.transformers.runner import BatchedRunner, StepOutput, logit_rows, token_table
from novelprobe.engines.transformers.sequence import Chunk, Sequence

log = structlog.get_logger()

SIZES = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 320, 384, 448, 512)  # a step is padded to one
MOST_PATHS = 1 << 22  # the sum of a step's contexts
HOST = torch.device("cpu")


@dataclass(frozen=True)
class Graph:
    cuda: torch.cuda.CUDAGraph
    table: torch.Tensor  # the token table, and then the rows that need logits
    tiles: torch.Tensor


class GraphedRunner(BatchedRunner):
    """Its outputs stand only until the next step."""

    @torch.inference_mode()
    def __init__(self, network: torch.nn.Module, capacity: int, layers: tuple[int, ...]) -> None:
        super().__init__(network, capacity + 1)
        self._padding = Sequence(Job((0,) * SIZES[-1]))
        self._padding.slots = array("I", [capacity] * SIZES[-1])  # a slot that no request gets
        self._layers, self._paths = layers, self._like.new_zeros(MOST_PATHS, dtype=torch.int32)
        self._graphs: dict[int, Graph] = {}
        graphs = {size: self._new_graph(size) for size in reversed(SIZES)}
        # Every graph writes its outputs here, so they cost memory only once.
        self._states, self._logits = self._run(graphs[SIZES[-1]])
        if self._waits_for_the_gpu(graphs[1]):
            log.warning("This model's forward pass waits for the GPU, so it runs without CUDA graphs")
            return
        pool = torch.cuda.graph_pool_handle()
        for size, graph in graphs.items():
            self._run(graph)  # libraries set themselves up at their first call, which a graph cannot hold
            with torch.cuda.graph(graph.cuda, pool, capture_error_mode="thread_local"):
                for kept, output in zip((self._states, self._logits), self._run(graph), strict=True):
                    kept[:size] = output
        self._graphs = dict(sorted(graphs.items()))

    def is_quick_to_launch(self, chunks: list[Chunk]) -> bool:
        fits = sum(each.size for each in chunks) <= SIZES[-1]
        return bool(self._graphs) and fits and sum(each.end for each in chunks) <= MOST_PATHS - SIZES[-1]

    def forward(self, chunks: list[Chunk]) -> StepOutput:
        if not self.is_quick_to_launch(chunks):
            return super().forward(chunks)
        count, rows = sum(each.size for each in chunks), logit_rows(chunks)
        size = next(each for each in SIZES if each >= count)
        graph, padded = self._graphs[size], [*chunks, Chunk(self._padding, 0, size - count)]
        plan = GpuAttention.plan(padded, HOST)
        # These copies wait for the last step, so that a long prompt never queues more than one ahead.
        graph.table.copy_(torch.tensor([*token_table(padded), rows + [0] * (size - len(rows))]))
        graph.tiles.copy_(torch.nn.functional.pad(plan.tiles, (0, 0, 0, size - len(plan.tiles))))
        self._paths[: len(plan.paths)].copy_(plan.paths)
        graph.cuda.replay()
        layers = {layer for chunk in chunks for layer in chunk.sequence.layers}
        return StepOutput({layer: self._states[:count, layer] for layer in layers}, self._logits[: len(rows)])

    def _new_graph(self, size: int) -> Graph:
        table = self._like.new_zeros((4, size), dtype=torch.long)
        return Graph(torch.cuda.CUDAGraph(), table, self._paths.new_zeros((size, 4)))

    def _run(self, graph: Graph) -> tuple[torch.Tensor, torch.Tensor]:
        """[rows, layers, hidden] and [rows, vocabulary]"""
        tokens, positions, slots, rows = graph.table
        layout = StepLayout(self._cache, slots, GpuAttention(graph.tiles, self._paths))
        states, logits = self._network(tokens, positions, layout, self._layers, rows)
        return torch.stack([states[layer].float() for layer in self._layers], dim=1), logits

    def _waits_for_the_gpu(self, graph: Graph) -> bool:
        """As a loop over the chosen experts does. A capture that fails would leave CUDA unusable."""
        torch.cuda.set_sync_debug_mode("error")
        try:
            self._run(graph)
        except RuntimeError:
            return True
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return False
