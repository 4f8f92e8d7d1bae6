"""The plain torch back end: the specification of `cpu` and `cuda`, on any device.

A window is the size × size pixels of a uint8 canvas whose top-left pixel has a flat index in `corners`.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from facedet_torch.boxes import nms
from facedet_torch.windows import preprocessing
from facedet_torch.windows.cascade import cascade
from facedet_torch.windows.filters import direction_distance
from facedet_torch.windows.pyramid import resample

__all__ = [
    "cascade",
    "correlate",
    "direction_distance",
    "fuses_projection",
    "lookup",
    "nms",
    "preprocess",
    "project",
    "resample",
]


def cut(canvas: Tensor, corners: Tensor, size: int) -> Tensor:
    """(N, size, size): a copy of each window."""
    pitch = canvas.shape[1]
    starts = max(0, canvas.numel() - (size - 1) * (pitch + 1))
    return canvas.as_strided((starts, size, size), (1, pitch, 1))[corners]


def in_tiles(work: Callable[[Tensor], Tensor], corners: Tensor, size: int, pixels: int = 2**19) -> Tensor:
    """Work on as many windows at a time as stay in the cache, or fill a GPU."""
    budget = pixels if corners.device.type == "cpu" else 2**25
    return torch.cat([work(tile) for tile in corners.split(budget // size**2)])


def preprocess(canvas: Tensor, corners: Tensor, size: int, plane: bool, equalize: bool) -> Tensor:
    """(N, size, size) uint8: the preprocessed windows."""

    def work(tile: Tensor) -> Tensor:
        windows = cut(canvas, tile, size)
        windows = preprocessing.subtract_plane(windows) if plane else windows
        return preprocessing.equalize(windows) if equalize else windows

    return in_tiles(work, corners, size)


def project(canvas: Tensor, corners: Tensor, size: int, plane: bool, equalize: bool, weights: Tensor) -> Tensor:
    """(2 + K, N): the `moments_and_dots` of the preprocessed windows."""

    def work(tile: Tensor) -> Tensor:
        return moments_and_dots(preprocess(canvas, tile, size, plane, equalize), weights)

    return in_tiles(work, corners, size).T


def fuses_projection(size: int, count: int) -> bool:
    """Whether `project` takes equalised windows of this size with this many weights."""
    return True


def correlate(canvas: Tensor, corners: Tensor, plane: bool, weights: Tensor) -> Tensor:
    """As `project`, for linear preprocessing, where a plane has been taken from the weights instead."""
    size = weights.shape[-1]
    dots = F.conv2d(canvas[None, None].float() - 128, weights[:, None])[0]
    maps = torch.cat([torch.stack(preprocessing.window_moments(canvas, size, plane)), dots])
    return maps.flatten(1).index_select(1, corners - corners // canvas.shape[1] * (size - 1))


def moments_and_dots(windows: Tensor, weights: Tensor) -> Tensor:
    """(N, 2 + K): each window's mean, Σ(x - mean)², and K sums of weight · (x - 128)."""
    centred = windows.flatten(1).float() - 128
    mean = centred.mean(1, keepdim=True)
    spread = (centred - mean).square().sum(1, keepdim=True)
    return torch.cat([mean + 128, spread, centred @ weights.flatten(1).T], 1)


def lookup(canvas: Tensor, corners: Tensor, size: int, plane: bool, equalize: bool, table: Tensor) -> Tensor:
    """(N,): the sum of table[position, level · L // 256] over each preprocessed window, for L columns."""
    rows = table.shape[1] * torch.arange(size * size, device=canvas.device)

    def work(tile: Tensor) -> Tensor:
        columns = preprocess(canvas, tile, size, plane, equalize).flatten(1).int() * table.shape[1] >> 8
        return F.embedding_bag(rows + columns, table.reshape(-1, 1), mode="sum")[:, 0]

    return in_tiles(work, corners, size)
