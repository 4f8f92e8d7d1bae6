"""What a back end of `fcn` provides. `reference` is the specification, and `cpu` and `cuda` mirror it."""

from collections.abc import Sequence
from functools import cache
from typing import Any, Protocol

import torch
from torch import Tensor

from facedet_torch.fcn import reference
from facedet_torch.fcn.decoding import Candidates, Hits
from facedet_torch.fcn.layers import Grid, Layer
from facedet_torch.fcn.pyramid import Tile
from facedet_torch.jit import compiler_for
from facedet_torch.structures import Detections


class Backend(Protocol):
    """`candidates` and `select` run on the host, whatever the device: their inputs are few, and their steps many."""

    def prepare(self, layers: Sequence[Layer]) -> Any: ...

    def predict(self, plan: Any, pixels: Tensor, widths: Tensor | None = None) -> Tensor: ...

    def downsample(self, pixels: Tensor, factor: float) -> Tensor: ...

    def hits(self, predictions: Tensor, grid: Grid, min_logit: float) -> Hits: ...

    def candidates(self, found: Hits, tile: Tile) -> Candidates: ...

    def select(self, found: Candidates, height: int, width: int, threshold: float, limit: int) -> Detections: ...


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
