"""The next level of an image's pyramid."""

import math
from functools import partial

import numpy as np
import torch
from numpy import float32, int16, int32, ndarray, uint8, uintp
from torch import Tensor

from facedet_torch.fcn.layers import PATCH
from facedet_torch.images.pixels import as_planes
from facedet_torch.jit.compiling import kernel
from facedet_torch.jit.simd import cast, load, store
from facedet_torch.jit.threads import in_chunks

BLOCK = 32  # values at a time
PIXELS_A_TASK = 2**19


def downsample(pixels: Tensor, factor: float = PATCH) -> Tensor:
    count, channels, height, width = pixels.shape
    rows, columns = int(height / factor), int(width / factor)
    images = [as_planes(image) for image in pixels.numpy()]
    _, interleaved = images[0]
    out = np.empty((count, channels // interleaved, rows, columns * interleaved), uint8)
    for (planes, _), smaller in zip(images, out, strict=True):
        band = partial(_downsample_rows, planes, interleaved, int(2 * factor), smaller)
        in_chunks(band, rows, math.ceil(PIXELS_A_TASK / factor / width))
    if interleaved > 1:
        out = out.reshape(count, rows, columns, 3).transpose(0, 3, 1, 2)
    return torch.from_numpy(out)


def _downsample_rows(planes: ndarray, interleaved: int, halves: int, out: ndarray, rows: slice) -> None:
    _downsample(planes, interleaved, halves, rows.start, rows.stop, out)


@kernel
def _downsample(planes: ndarray, interleaved: int, halves: int, first: int, end: int, out: ndarray) -> None:
    """Sum a window's rows, then its columns at every place, and keep the places where a window starts."""
    window = (halves + 1) // 2
    length = planes.shape[2]
    places = length - (window - 1) * interleaved
    sums = np.zeros(length + BLOCK, int16)
    means = np.empty(length + BLOCK, uint8)
    # With half a level more, a sum that is rounded down cannot land just below a whole number.
    rounding, share = float32(window * window // 2 + 0.5), float32(1 / (window * window))
    row = np.empty(out.shape[2] + 1, uint8)
    for plane in range(len(out)):
        for y in range(first, end):
            top = (plane * planes.shape[1] + y * halves // 2) * length
            for i in range(0, length - BLOCK + 1, BLOCK):
                column = cast(load(planes, top + i, BLOCK), int16)
                for below in range(1, window):
                    column = column + cast(load(planes, top + below * length + i, BLOCK), int16)
                store(sums, i, column)
            for i in range(length // BLOCK * BLOCK, length):
                sums[i] = 0
                for below in range(window):
                    sums[i] += planes[plane, y * halves // 2 + below, i]
            for i in range(0, places, BLOCK):
                total = cast(load(sums, i, BLOCK), int32)
                for beside in range(1, window):
                    total = total + cast(load(sums, i + beside * interleaved, BLOCK), int32)
                store(means, i, cast(cast((cast(total, float32) + rounding) * share, int32), uint8))
            if interleaved == 1:
                for x in range(out.shape[2]):
                    row[x] = means[uintp(x * halves >> 1)]
            else:
                for x in range(out.shape[2] // 3):
                    store(row, 3 * x, load(means, 3 * (x * halves >> 1), 4))  # the next one overwrites the fourth
            for i in range(out.shape[2]):
                out[plane, y, i] = row[i]
