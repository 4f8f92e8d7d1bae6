"""What a classifier scores: training crops, or a sheet of a pyramid, behind a few lazy primitives.

Preprocessing happens for each window apart, so it cannot be folded into a convolution. Classifiers
therefore never scan. They ask for a primitive, and a back end fuses it with the preprocessing.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from facedet_torch.devices import full_precision
from facedet_torch.kernels import choose_backend
from facedet_torch.ops import scan
from facedet_torch.ops.preprocessing import equalizes, subtracts_plane, window_moments, without_plane
from facedet_torch.ops.pyramid import STEPS, Sheet

FUSED_DOTS = 8  # past this many, a matrix product of whole windows is faster


class Projection(NamedTuple):
    dots: Tensor  # (N, K): Σ weight · x
    mean: Tensor  # (N,)
    spread: Tensor  # (N,): Σ(x - mean)²

    def squared_distance(self, template: Tensor) -> Tensor:
        """Σ(x - template)², given that the first weights were the template less its mean."""
        level = template.mean()
        offset = template.numel() * (self.mean - level).square()
        return (self.spread - 2 * self.dots[:, 0] + (template - level).square().sum() + offset).clamp(min=0)


@dataclass(frozen=True, eq=False)
class Windows:
    canvas: Tensor  # (H, W) uint8
    corners: Tensor  # (N,) flat indices of the windows' top-left pixels
    size: int
    halo: int  # pixels of context that each window has on the canvas
    preprocessing: str
    backend: str = "auto"

    @staticmethod
    def from_crops(crops: Tensor, size: int, preprocessing: str, backend: str = "auto") -> "Windows":
        """From (N, side, side) uint8 crops, each a window in the middle of its context."""
        side = crops.shape[-1]
        halo = (side - size) // 2
        corners = torch.arange(len(crops), device=crops.device) * side * side + halo * (side + 1)
        corners = corners.int() if crops.numel() < 2**31 else corners
        return Windows(crops.contiguous().view(-1, side), corners, size, halo, preprocessing, backend)

    @staticmethod
    def from_sheet(grey: Tensor, sheet: Sheet, preprocessing: str, backend: str = "auto") -> "Windows":
        canvas = grey.new_zeros(sheet.shape)
        choose_backend(backend, grey.device).resample(grey, *sheet.sampling, canvas)
        return Windows(canvas, sheet.corners, sheet.size, sheet.halo, preprocessing, backend)

    def __len__(self) -> int:
        return len(self.corners)

    def __getitem__(self, index: Any) -> "Windows":
        return replace(self, corners=self.corners[index])

    def preprocessed(self, preprocessing: str) -> "Windows":
        return replace(self, preprocessing=preprocessing)

    @property
    def kernels(self) -> ModuleType:
        return choose_backend(self.backend, self.canvas.device)

    def crops(self) -> Tensor:
        """The windows with their context, before preprocessing: the inverse of `from_crops`."""
        return scan.cut(self.canvas, self._context_corners, self.size + 2 * self.halo)

    def levels(self) -> Tensor:
        """(N, size, size) uint8: the preprocessed windows, rounded to grey levels."""
        return self.kernels.levels(*self._arguments)

    def pixels(self) -> Tensor:
        """As `levels`, except that `plane` alone stays linear, and so is float."""
        if self.preprocessing == "plane":
            return without_plane(scan.cut(self.canvas, self.corners, self.size).float()) + 128
        return self.levels()

    def map_pixels(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        """`function` of the `pixels`, a tile of windows at a time."""
        budget = 2**19 if self.kernels is scan else 2**22
        with full_precision(self.canvas.device):
            return scan.in_tiles(
                lambda tile: function(replace(self, corners=tile).pixels()), self.corners, self.size, budget
            )

    def project(self, weights: Tensor) -> Projection:
        """The dot products of each window with (K, size, size) weights, and its moments."""
        with full_precision(self.canvas.device):
            if equalizes(self.preprocessing) and len(weights) <= FUSED_DOTS:
                columns = self.kernels.project(*self._arguments, weights)
            elif not equalizes(self.preprocessing) and self._cover_the_canvas:
                columns = self._convolve(weights)
            else:
                columns = self.map_pixels(lambda tile: scan.moments_and_dots(tile, weights))
        return Projection(columns[:, 2:] + 128 * weights.sum((1, 2)), columns[:, 0], columns[:, 1])

    def lookup(self, table: Tensor) -> Tensor:
        """(N,): the sum of table[position, level] over each window, for a (size², 256) table."""
        return self.kernels.lookup(*self._arguments, table)

    def dense(
        self, function: Callable[[Tensor], Tensor], points: Sequence[tuple[int, int]] = ((0, 0),)
    ) -> Tensor:
        """(N, points, C): a function of the whole canvas, read at each window. There is no preprocessing.

        `function` maps (1, 1, H, W) floats to (1, C, H', W'), with one output for each step of the
        windows, starting at the corner of the first window's context. `points` are (y, x) from there.
        """
        with full_precision(self.canvas.device):
            maps = function(self.canvas[None, None].float())[0].permute(1, 2, 0)
        corners, step, pitch = self._context_corners, self.size // STEPS, self.canvas.shape[1]
        cells = corners // (pitch * step) * maps.shape[1] + corners % pitch // step
        offsets = cells.new_tensor([y * maps.shape[1] + x for y, x in points])
        read = maps.flatten(0, 1).index_select(0, (cells[:, None] + offsets).flatten())
        return read.view(len(self), len(points), maps.shape[2])

    @property
    def _arguments(self) -> tuple[Tensor, Tensor, int, bool, bool]:
        return (
            self.canvas,
            self.corners,
            self.size,
            subtracts_plane(self.preprocessing),
            equalizes(self.preprocessing),
        )

    @property
    def _context_corners(self) -> Tensor:
        return self.corners - self.halo * (self.canvas.shape[1] + 1)

    @property
    def _cover_the_canvas(self) -> bool:
        """True of a sheet, and false of crops or of a few chosen windows."""
        return 32 * len(self) > self.canvas.numel() > 0

    def _convolve(self, weights: Tensor) -> Tensor:
        plane = subtracts_plane(self.preprocessing)
        filters = without_plane(weights) if plane else weights
        dots = F.conv2d(self.canvas[None, None].float() - 128, filters[:, None])[0]
        maps = torch.cat([torch.stack(window_moments(self.canvas, self.size, plane)), dots])
        row = self.corners // self.canvas.shape[1]
        return maps.flatten(1).index_select(1, self.corners - row * (self.size - 1)).T
