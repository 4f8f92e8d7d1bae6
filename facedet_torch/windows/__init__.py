"""What a classifier scores: training crops, or a sheet of a pyramid, behind a few lazy primitives.

Preprocessing happens for each window apart, so it cannot be folded into a convolution. Classifiers
therefore never scan. They ask for a primitive, and a back end fuses it with the preprocessing.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from facedet_torch.devices import full_precision
from facedet_torch.windows import dense, reference
from facedet_torch.windows.backend import Backend, choose_backend
from facedet_torch.windows.preprocessing import equalizes, subtracts_plane, without_plane
from facedet_torch.windows.pyramid import Sheet
from facedet_torch.windows.tiles import in_tiles


class Projection(NamedTuple):
    """Of N preprocessed windows x, on K weights."""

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
    """N square windows of grey pixels. Indexing picks some of them, and copies no pixel.

    Attributes:
        canvas: uint8 (H, W), on which they lie.
        corners: (N,): each one's top-left pixel, as an index into the flattened canvas.
        size: Their side in pixels: 20 or 60.
        halo: The pixels of context that each has on the canvas.
        preprocessing: "none", "plane", "equalize" or "both".
        backend: As for `load`.
    """

    canvas: Tensor
    corners: Tensor
    size: int
    halo: int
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
        """From a part of the pyramid of a uint8 (H, W) image."""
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
    def kernels(self) -> Backend:
        return choose_backend(self.backend, self.canvas.device)

    def crops(self) -> Tensor:
        """The windows with their context, before preprocessing: the inverse of `from_crops`."""
        return reference.cut(self.canvas, self.context_corners, self.size + 2 * self.halo)

    def in_batches(self, count: int) -> Iterator["Windows"]:
        """A few crops at a time, each lot on a canvas of its own, since `dense` covers a whole canvas."""
        for corners in self.corners.split(count):
            crops = replace(self, corners=corners).crops()
            yield Windows.from_crops(crops, self.size, self.preprocessing, self.backend)

    def quantized(self) -> Tensor:
        """(N, size, size) uint8: the preprocessed windows, rounded to grey levels."""
        return self.kernels.preprocess(*self._arguments)

    def pixels(self) -> Tensor:
        """(N, size, size): the preprocessed windows. uint8, except that `plane` alone stays linear, and so is float."""
        if self.preprocessing == "plane":
            return without_plane(reference.cut(self.canvas, self.corners, self.size).float()) + 128
        return self.quantized()

    def map_pixels(self, function: Callable[[Tensor], Tensor], pixels: int = 2**22) -> Tensor:
        """(N, …): `function` of (n, size, size) tiles of `pixels()`, each of at most that many `pixels` on a CPU."""

        def work(corners: Tensor) -> Tensor:
            return function(replace(self, corners=corners).pixels())

        budget = min(pixels, 2**19) if self.kernels is reference else pixels  # plain torch needs more room
        with full_precision(self.canvas.device):
            return in_tiles(work, self.corners, self.size, budget)

    def project(self, weights: Tensor) -> Projection:
        """The dot products of each window with (K, size, size) weights, and its moments."""
        with full_precision(self.canvas.device):
            if equalizes(self.preprocessing) and self.kernels.fuses_projection(self.size, len(weights)):
                columns = self.kernels.project(*self._arguments, weights)
            elif not equalizes(self.preprocessing) and self.cover_the_canvas:
                plane = subtracts_plane(self.preprocessing)
                planeless = without_plane(weights) if plane else weights
                columns = self.kernels.correlate(self.canvas, self.corners, plane, planeless)
            else:
                columns = self.map_pixels(lambda tile: reference.moments_and_dots(tile, weights)).T
        return Projection(mean=columns[0], spread=columns[1], dots=columns[2:])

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
        return dense.dense(self.canvas, self.corners, self.size, self.halo, function, points, then)

    @property
    def _arguments(self) -> tuple[Tensor, Tensor, int, bool, bool]:
        return self.canvas, self.corners, self.size, subtracts_plane(self.preprocessing), equalizes(self.preprocessing)

    @property
    def context_corners(self) -> Tensor:
        return self.corners - self.halo * (self.canvas.shape[1] + 1)

    @property
    def cover_the_canvas(self) -> bool:
        """True of a sheet, and false of crops or of a few chosen windows."""
        return 32 * len(self) > self.canvas.numel() > 0
