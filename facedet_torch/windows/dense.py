"""Features that windows share, in plain torch: a function of the whole canvas, of which each reads its part."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from facedet_torch.devices import full_precision, memory_budget, send
from facedet_torch.windows.filters import (
    CELL,
    EYE,
    EYES_APART,
    HOG_CELLS,
    HOG_HALO,
    complex_magnitudes,
    oriented_gradients,
)
from facedet_torch.windows.pyramid import FINE, STEPS
from facedet_torch.windows.tiles import BAND, in_tiles

MAP_BYTES = 512  # for a pixel of the canvas, that a function may take

Function = Callable[[Tensor], Tensor]


def dense(
    canvas: Tensor,
    corners: Tensor,
    size: int,
    halo: int,
    function: Function,
    points: Sequence[tuple[int, int]] = ((0, 0),),
    then: Function = lambda values: values,
) -> Tensor:
    """As `Windows.dense`."""
    step = size // STEPS
    pitch = canvas.shape[1]
    with full_precision(canvas.device):
        maps = _in_bands(canvas, step, size + 2 * halo, function)
        corners = corners - halo * (pitch + 1)
        cells = corners // (pitch * step) * maps.shape[1] + corners % pitch // step
        offsets = send(torch.tensor([y * maps.shape[1] + x for y, x in points], dtype=cells.dtype), cells.device)

        def read(tile: Tensor) -> Tensor:
            values = maps.flatten(0, 1).index_select(0, (tile[:, None] + offsets).flatten())
            return then(values.view(len(tile), len(points), maps.shape[2]))

        return in_tiles(read, cells, math.isqrt(len(points) * maps.shape[2]), 2**21)


def _in_bands(canvas: Tensor, step: int, side: int, function: Function) -> Tensor:
    """(H', W', C). In overlapping bands of rows, whose maps stay in a CPU's cache or fit a GPU's memory."""
    height, pitch = canvas.shape
    pixels = max(BAND, 8 * side * pitch) if canvas.is_cpu else memory_budget() // MAP_BYTES
    rows = step * max(1, pixels // (pitch * step))
    bands = [canvas[top : top + rows + side - step] for top in range(0, height - side + 1, rows)]
    *parts, last = (function(band[None, None].float())[0].permute(1, 2, 0) for band in bands)
    return torch.cat([*(part[: rows // step] for part in parts), last]) if parts else last.contiguous()


def jets(canvas: Tensor, corners: Tensor, halo: int, bank: Sequence[Tensor], then: Function) -> Tensor:
    """`then` of tiles of (n, 2, filters): the magnitudes at each large window's eyes. A bank is `separable_weights`."""
    eyes = (0, 0), (0, EYES_APART)
    return dense(canvas, corners, FINE, halo, partial(_magnitudes, halo, bank), eyes, then)


def _magnitudes(halo: int, bank: Sequence[Tensor], canvas: Tensor) -> Tensor:
    canvas = canvas - 128
    maps = []
    for weights in bank:
        margin = halo + EYE - weights.shape[1] // 2
        inner = canvas[..., margin : canvas.shape[2] - margin + 1, margin : canvas.shape[3] - margin + 1]
        maps.append(complex_magnitudes(inner, weights, CELL))
    return torch.cat(maps, 1)


def hog_dots(canvas: Tensor, corners: Tensor, weights: Tensor) -> Tensor:
    """(N,): each large window's HOG, times weights (HOG_CELLS, HOG_CELLS, HOG_BINS)."""
    return dense(canvas, corners, FINE, HOG_HALO, lambda band: _slide(oriented_gradients(band), weights))[:, 0, 0]


def _slide(cells: Tensor, weights: Tensor) -> Tensor:
    """A convolution with a dilation of 2. One output channel would idle the vector units, so each row is its own."""
    rows = F.conv2d(cells, weights[:, None].permute(0, 3, 1, 2), dilation=2).contiguous()
    height = rows.shape[2] - 2 * (HOG_CELLS - 1)
    return torch.stack([rows[:, y, 2 * y : 2 * y + height] for y in range(HOG_CELLS)]).sum(0)[None]
