"""What a back end of `fcn` provides. `reference` is the specification, and `cpu` and `cuda` mirror it."""

from collections.abc import Sequence
from functools import cache
from typing import Any, Protocol

import torch
from torch import Tensor

from facedet_torch.detector import Search
from facedet_torch.fcn import reference
from facedet_torch.fcn.gathering import Gathered, Pass, Shortlist
from facedet_torch.fcn.layers import Layer
from facedet_torch.jit import compiler_for


class Backend(Protocol):
    """`gather` runs on the host, whatever the device: its inputs are few, and its steps many."""

    def prepare(self, layers: Sequence[Layer]) -> Any: ...

    def predict(self, plan: Any, pixels: Tensor, widths: Tensor | None = None) -> Tensor: ...

    def downsample(self, pixels: Tensor, factor: float) -> Tensor: ...

    def shortlist(self, predictions: Tensor, min_logit: float, room: int) -> Shortlist: ...

    def gather(self, passes: Sequence[Pass], shapes: Sequence[tuple[int, int]], search: Search) -> Gathered: ...


@cache
def choose_backend(name: str, device: torch.device) -> Backend:
    """The fused ones are imported on first use, since their compilers are slow to load."""
    match compiler_for(name, device):
        case "numba":
            from facedet_torch.fcn import cpu

            return cpu
        case "triton":
            from facedet_torch.fcn import cuda

            return cuda
    return reference
