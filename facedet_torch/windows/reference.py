"""The plain torch back end: the specification of `cpu` and `cuda`, on any device.

A window is the size × size pixels of a uint8 canvas whose top-left pixel has a flat index in `corners`.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from facedet_torch.boxes import nms
from facedet_torch.windows import preprocessing
from facedet_torch.windows.cascade import cascade
from facedet_torch.windows.dense import hog_dots, jets
from facedet_torch.windows.filters import direction_distance
from facedet_torch.windows.resampling import resample
from facedet_torch.windows.tiles import BAND, in_tiles

__all__ = [
    "cascade",
    "correlate",
    "direction_distance",
    "fuses_projection",
    "hog_dots",
    "jets",
    "lookup",
    "nms",
    "preprocess",
    "project",
    "resample",
]

RUN = 16


def cut(canvas: Tensor, corners: Tensor, size: int) -> Tensor:
    """(N, size, size): a copy of each window."""
    pitch = canvas.shape[1]
    if pitch == size and not size % 4 and not canvas.storage_offset() % 4 and len(corners):  # whole words copy faster
        words = canvas.view(torch.int32).flatten().unfold(0, size * size // 4, size // 4)
        return words[corners // size].view(torch.uint8).view(-1, size, size)
    starts = max(0, canvas.numel() - (size - 1) * (pitch + 1))
    return canvas.as_strided((starts, size, size), (1, pitch, 1))[corners]


def _in_strips(canvas: Tensor, corners: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The same windows on a canvas of their own width, where each is one run of bytes, which a CPU copies faster."""
    height, pitch = canvas.shape
    if not canvas.is_cpu or 4 * len(corners) < canvas.numel():
        return canvas, corners
    strips = canvas.unfold(1, size, 1).transpose(0, 1).reshape(-1, size)
    rows = corners.long() // pitch
    return strips, ((corners - rows * pitch) * height + rows) * size


def preprocess(canvas: Tensor, corners: Tensor, size: int, plane: bool, equalize: bool) -> Tensor:
    """(N, size, size) uint8: the preprocessed windows."""
    return in_tiles(lambda tile: _levels(canvas, tile, size, plane, equalize).to(torch.uint8), corners, size)


def _levels(canvas: Tensor, corners: Tensor, size: int, plane: bool, equalize: bool) -> Tensor:
    """As `preprocess`, in whatever type the last step leaves."""
    windows = cut(canvas, corners, size)
    windows = preprocessing.subtract_plane(windows) if plane else windows
    return preprocessing.equalize(windows) if equalize else windows


def project(canvas: Tensor, corners: Tensor, size: int, plane: bool, equalize: bool, weights: Tensor) -> Tensor:
    """(2 + K, N): the `moments_and_dots` of the preprocessed windows."""
    canvas, corners = _in_strips(canvas, corners, size)

    def work(tile: Tensor) -> Tensor:
        return moments_and_dots(_levels(canvas, tile, size, plane, equalize), weights)

    return in_tiles(work, corners, size).T


def fuses_projection(size: int, count: int) -> bool:
    """Whether `project` takes equalised windows of this size with this many weights."""
    return True


def correlate(canvas: Tensor, corners: Tensor, plane: bool, weights: Tensor) -> Tensor:
    """As `project`, for linear preprocessing, where a plane has been taken from the weights instead."""
    size = weights.shape[-1]
    height, pitch = canvas.shape
    rows = height if not canvas.is_cpu else max(4 * size, BAND // pitch)
    banded = _banded(weights)
    maps = weights.new_empty(2 + len(weights), height, pitch)
    for top in range(0, height - size + 1, rows):
        band = canvas[top : top + rows + size - 1]
        own = maps[:, top : top + len(band) - size + 1, : pitch - size + 1]
        own[0], own[1] = preprocessing.window_moments(band, size, plane)
        own[2:] = _correlated(band, banded)[..., : own.shape[2]]
    return maps.flatten(1).gather(1, corners.long().expand(len(maps), -1))


def _banded(weights: Tensor) -> Tensor:
    """conv2d is slow with one channel, so RUN neighbouring pixels count as channels, each with shifted weights."""
    size = weights.shape[-1]
    reach = -(-(size + RUN - 1) // RUN) * RUN
    shifted = F.pad(weights, (RUN - 1, reach - size)).unfold(2, reach, 1).flip(2)  # (K, size, RUN, reach)
    return (
        shifted.transpose(1, 2)
        .flatten(0, 1)
        .unflatten(2, (-1, RUN))
        .permute(0, 3, 1, 2)
        .contiguous(memory_format=torch.channels_last)
    )


def _correlated(canvas: Tensor, banded: Tensor) -> Tensor:
    """(K, rows, columns and some to spare): the sums of weight · (x - 128)."""
    centred = F.pad(canvas, (0, -canvas.shape[1] % RUN + RUN * (banded.shape[3] - 1))).float().sub_(128)
    sums = F.conv2d(centred.unflatten(1, (-1, RUN))[None].permute(0, 3, 1, 2), banded)[0]
    return sums.unflatten(0, (-1, RUN)).permute(0, 2, 3, 1).flatten(2)


def moments_and_dots(windows: Tensor, weights: Tensor) -> Tensor:
    """(N, 2 + K): each window's mean, Σ(x - mean)², and K sums of weight · (x - 128)."""
    levels, weights = windows.flatten(1).to(torch.float32, copy=True), weights.flatten(1)
    mean = levels.mean(1)
    centred = levels.sub_(mean[:, None])
    spread = torch.linalg.vector_norm(centred, dim=1).square_()
    dots = (weights @ centred.T).addr_(weights.sum(1), mean - 128)
    return torch.vstack([mean, spread, dots]).T


def lookup(canvas: Tensor, corners: Tensor, size: int, plane: bool, equalize: bool, table: Tensor) -> Tensor:
    """(N,): the sum of table[position, level · L // 256] over each preprocessed window, for L columns."""
    rows = table.shape[1] * torch.arange(size * size, device=canvas.device)
    canvas, corners = _in_strips(canvas, corners, size)

    def work(tile: Tensor) -> Tensor:
        columns = _levels(canvas, tile, size, plane, equalize).flatten(1).int() * table.shape[1] >> 8
        return F.embedding_bag(rows + columns, table.reshape(-1, 1), mode="sum")[:, 0]

    return in_tiles(work, corners, size)
