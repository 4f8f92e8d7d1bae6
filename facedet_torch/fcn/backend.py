"""What a back end of `fcn` provides. `reference` is the specification, and `cpu` and `cuda` mirror it."""

from collections.abc import Sequence
from functools import cache
from typing import Any, Protocol

import torch
from torch import Tensor

from facedet_torch.fcn import reference
from facedet_torch.fcn.decoding import Candidates, Tile
from facedet_torch.fcn.layers import Layer
from facedet_torch.jit import compiler_for
from facedet_torch.structures import Detections


class Backend(Protocol):
    def prepare(self, layers: Sequence[Layer]) -> Any: ...

    def predict(self, plan: Any, pixels: Tensor) -> Tensor: ...

    def downsample(self, pixels: Tensor) -> Tensor: ...

    def candidates(self, predictions: Tensor, tile: Tile) -> Candidates: ...

    def select(
        self, found: Candidates, height: int, width: int, threshold: float, limit: int, images: int
    ) -> list[Detections]: ...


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
