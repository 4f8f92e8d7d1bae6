"""What a classifier scores: training crops, or a sheet of a pyramid, behind a few lazy primitives.

Preprocessing happens for each window apart, so it cannot be folded into a convolution. Classifiers
therefore never scan. They ask for a primitive, and a back end fuses it with the preprocessing.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from facedet_torch.devices import full_precision
from facedet_torch.kernels import choose_backend
from facedet_torch.ops import scan
from facedet_torch.ops.preprocessing import equalizes, subtracts_plane, without_plane
from facedet_torch.ops.pyramid import STEPS, Sheet

BAND = 2**17  # pixels
FUSED_DOTS = 8  # past this many, a matrix product of whole windows is faster


class Projection(NamedTuple):
    dots: Tensor  # (K, N): Σ weight · (x - 128)
    mean: Tensor  # (N,)
    spread: Tensor  # (N,): Σ(x - mean)²

    def squared_distance(self, template: Tensor) -> Tensor:
        """Σ(x - template)², given that the first weights were the template less its mean."""
        level = template.mean()
        offset = template.numel() * (self.mean - level).square()
        return (self.spread - 2 * self.dots[0] + (template - level).square().sum() + offset).clamp(min=0)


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
        return scan.cut(self.canvas, self.context_corners, self.size + 2 * self.halo)

    def in_batches(self, count: int) -> Iterator["Windows"]:
        """A few crops at a time, each lot on a canvas of its own, since `dense` covers a whole canvas."""
        for corners in self.corners.split(count):
            yield Windows.from_crops(
                replace(self, corners=corners).crops(), self.size, self.preprocessing, self.backend
            )

    def levels(self) -> Tensor:
        """(N, size, size) uint8: the preprocessed windows, rounded to grey levels."""
        return self.kernels.levels(*self._arguments)

    def pixels(self) -> Tensor:
        """As `levels`, except that `plane` alone stays linear, and so is float."""
        if self.preprocessing == "plane":
            return without_plane(scan.cut(self.canvas, self.corners, self.size).float()) + 128
        return self.levels()

    def map_pixels(self, function: Callable[[Tensor], Tensor], pixels: int = 2**22) -> Tensor:
        """`function` of the `pixels`, a tile of windows at a time. Floats want smaller tiles than a kernel does."""
        budget = min(pixels, 2**19) if self.kernels is scan else pixels
        with full_precision(self.canvas.device):
            return scan.in_tiles(
                lambda tile: function(replace(self, corners=tile).pixels()), self.corners, self.size, budget
            )

    def project(self, weights: Tensor) -> Projection:
        """The dot products of each window with (K, size, size) weights, and its moments."""
        with full_precision(self.canvas.device):
            if equalizes(self.preprocessing) and len(weights) <= FUSED_DOTS:
                columns = self.kernels.project(*self._arguments, weights)
            elif not equalizes(self.preprocessing) and self.cover_the_canvas:
                plane = subtracts_plane(self.preprocessing)
                columns = self.kernels.correlate(
                    self.canvas, self.corners, plane, without_plane(weights) if plane else weights
                )
            else:
                columns = self.map_pixels(lambda tile: scan.moments_and_dots(tile, weights)).T
        return Projection(columns[2:], columns[0], columns[1])

    def lookup(self, table: Tensor) -> Tensor:
        """(N,): the sum of table[position, level] over each window, for a table of up to 256 levels."""
        return self.kernels.lookup(*self._arguments, table)

    def dense(
        self,
        function: Callable[[Tensor], Tensor],
        points: Sequence[tuple[int, int]] = ((0, 0),),
        then: Callable[[Tensor], Tensor] = lambda values: values,
    ) -> Tensor:
        """(N, points, C): a function of the whole canvas, read at each window. There is no preprocessing.

        `function` maps (1, 1, H, W) floats to (1, C, H', W'), with one output for each step of the
        windows, starting at the corner of the first window's context. `points` are (y, x) from there.
        `then` reduces a tile of the result at a time, where the whole would be too large.
        """
        step, (height, pitch), device = self.size // STEPS, self.canvas.shape, self.canvas.device
        side = self.size + 2 * self.halo
        # The CPU takes bands of rows, whose maps stay in its cache.
        rows = step * max(8 * side // step, BAND // (pitch * step)) if device.type == "cpu" else height
        with full_precision(device):
            bands = [self.canvas[top : top + rows + side - step] for top in range(0, height - side + 1, rows)]
            parts = [
                function(band[None, None].float())[0].permute(1, 2, 0)[: None if band is bands[-1] else rows // step]
                for band in bands
            ]
            maps = torch.cat(parts) if len(parts) > 1 else parts[0].contiguous()
            corners = self.context_corners
            cells = corners // (pitch * step) * maps.shape[1] + corners % pitch // step
            offsets = cells.new_tensor([y * maps.shape[1] + x for y, x in points])

            def read(tile: Tensor) -> Tensor:
                values = maps.flatten(0, 1).index_select(0, (tile[:, None] + offsets).flatten())
                return then(values.view(len(tile), len(points), maps.shape[2]))

            return scan.in_tiles(read, cells, math.isqrt(len(points) * maps.shape[2]), 2**21)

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
    def context_corners(self) -> Tensor:
        return self.corners - self.halo * (self.canvas.shape[1] + 1)

    @property
    def cover_the_canvas(self) -> bool:
        """True of a sheet, and false of crops or of a few chosen windows."""
        return 32 * len(self) > self.canvas.numel() > 0
