"""A training step has about a thousand launches, which a GPU runs sooner than Python can make them."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map


class Recording(NamedTuple):
    inputs: list[Tensor]
    replay: Callable[[], None]
    result: Tensor


class Graphed:
    """`work`, given host tensors in any nesting. Shapes that come a second time are recorded as a CUDA graph."""

    def __init__(self, work: Callable[[Any], Tensor], device: torch.device, records: bool) -> None:
        self.work = work
        self.device = device
        self.records = records
        self.seen: set[Hashable] = set()
        self.recordings: dict[Hashable, Recording] = {}
        self.memory: Any = None  # which the graphs share, since they never run together

    def __call__(self, given: Any) -> Tensor:
        if not self.records:
            return self.work(self._sent(given))
        shapes = tuple(tensor.shape for tensor in tree_leaves(given))
        if shapes not in self.seen:  # the first call compiles and tunes, which no graph may do
            self.seen.add(shapes)
            return self.work(self._sent(given))
        if shapes not in self.recordings:
            self.recordings[shapes] = self._recorded(self._sent(given))
        recording = self.recordings[shapes]
        for own, new in zip(recording.inputs, tree_leaves(given), strict=True):
            own.copy_(new, non_blocking=True)
        recording.replay()
        return recording.result.clone()

    def _sent(self, given: Any) -> Any:
        return tree_map(lambda tensor: tensor.to(self.device, non_blocking=True), given)

    def _recorded(self, sent: Any) -> Recording:
        graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream(self.device)
        # Only this thread is held to a graph's rules: another draws the next batch meanwhile, into pinned memory.
        with torch.cuda.device(self.device), torch.cuda.graph(graph, self.memory, stream, "thread_local"):
            result = self.work(sent)
        self.memory = graph.pool()
        return Recording(tree_leaves(sent), graph.replay, result)
