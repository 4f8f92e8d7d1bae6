"""What a back end of the scan provides. `reference` is the specification, and `cpu` and `cuda` mirror it."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Protocol

import torch
from torch import Tensor

from facedet_torch.jit import compiler_for
from facedet_torch.windows import reference
from facedet_torch.windows.cascade import Cascade


class Backend(Protocol):
    def resample(self, image: Tensor, table: Tensor, spans: Tensor, canvas: Tensor) -> None: ...

    def preprocess(self, canvas: Tensor, corners: Tensor, size: int, plane: bool, equalize: bool) -> Tensor: ...

    def project(
        self, canvas: Tensor, corners: Tensor, size: int, plane: bool, equalize: bool, weights: Tensor
    ) -> Tensor: ...

    def fuses_projection(self, size: int, count: int) -> bool: ...

    def correlate(self, canvas: Tensor, corners: Tensor, plane: bool, weights: Tensor) -> Tensor: ...

    def lookup(
        self, canvas: Tensor, corners: Tensor, size: int, plane: bool, equalize: bool, table: Tensor
    ) -> Tensor: ...

    def direction_distance(
        self, windows: Tensor, cells: Tensor, strokes: Tensor, blocks: int, contrast: float
    ) -> Tensor: ...

    def jets(
        self, canvas: Tensor, corners: Tensor, halo: int, bank: Sequence[Tensor], then: Callable[[Tensor], Tensor]
    ) -> Tensor: ...

    def hog_dots(self, canvas: Tensor, corners: Tensor, weights: Tensor) -> Tensor: ...

    def cascade(self, canvas: Tensor, corners: Tensor, side: int, model: Cascade) -> Tensor: ...

    def nms(self, boxes: Tensor, overlap: float, limit: int) -> Tensor:
        """On the host, whatever the device."""


@cache
def choose_backend(name: str, device: torch.device) -> Backend:
    """The fused ones are imported on first use, since their compilers are slow to load."""
    match compiler_for(name, device):
        case "numba":
            from facedet_torch.windows import cpu

            return cpu
        case "triton":
            from facedet_torch.windows import cuda

            return cuda
    return reference
