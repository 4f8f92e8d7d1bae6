"""Mirrors `aligning.warp`, with no floats but those in registers."""

from typing import Any

import numpy as np
import torch
from numpy import float32, int32, int64, ndarray, uint8, uint16, uint32
from torch import Tensor

from facedet_torch.images.pixels import as_planes
from facedet_torch.jit.compiling import inlined, kernel
from facedet_torch.jit.simd import cast, gather, load, maximum, minimum, splat, store
from facedet_torch.jit.threads import in_chunks

LANES = 16
SAMPLES_A_TASK = 2**15


def warp(pixels: Tensor, origins: ndarray, slopes: ndarray, samples: ndarray, size: int) -> Tensor:
    """For an image of at least 2 × 2, and crops of at least LANES."""
    planes, interleaved = as_planes(pixels.numpy())
    crops = np.empty((len(slopes), 3, size, size), uint8)

    def work(part: slice) -> None:
        _warp(planes, interleaved, origins[part], slopes[part], samples[part], crops[part])

    in_chunks(work, len(crops), max(1, SAMPLES_A_TASK // int(size * samples.max()) ** 2))
    return torch.from_numpy(crops)


@inlined
def _neighbours(places: Any, length: int) -> tuple:
    """The first of two pixels along an axis, and the weight of each. Past the image's edge, both fall to zero."""
    first = cast(minimum(maximum(places, 0), length - 2), int32)
    past = places - cast(first, float32)
    return cast(first, int64), maximum(minimum(1 - past, 1 + past), 0), maximum(minimum(past, 2 - past), 0)


@inlined
def _level(words: Any, byte: int) -> Any:
    return cast((words >> 8 * byte) & 255, float32)


@inlined
def _along_row(planes: ndarray, interleaved: int, start: int, at: Any, left: Any, right: Any) -> tuple:
    """Red, green and blue between two pixels. Each load fetches several of their six levels."""
    if interleaved == 3:
        first = cast(gather(planes, start, at, uint32), int32)
        second = cast(gather(planes, start + 2, at, uint32), int32)  # which ends with the second pixel
        return (
            _level(first, 0) * left + _level(second, 1) * right,
            _level(first, 1) * left + _level(second, 2) * right,
            _level(first, 2) * left + _level(second, 3) * right,
        )
    plane = planes[0].size if len(planes) == 3 else 0
    red = cast(gather(planes, start, at, uint16), int32)
    green = cast(gather(planes, start + plane, at, uint16), int32)
    blue = cast(gather(planes, start + 2 * plane, at, uint16), int32)
    return (
        _level(red, 0) * left + _level(red, 1) * right,
        _level(green, 0) * left + _level(green, 1) * right,
        _level(blue, 0) * left + _level(blue, 1) * right,
    )


@kernel
def _warp(
    planes: ndarray, interleaved: int, origins: ndarray, slopes: ndarray, samples: ndarray, crops: ndarray
) -> None:
    _, height, pitch = planes.shape
    width = pitch // interleaved
    size = crops.shape[2]
    lanes = load(np.arange(LANES).astype(float32), 0, LANES)
    for n in range(len(crops)):
        count, slope = samples[n], slopes[n]
        step = slope / count
        first = origins[n] + step * (0.5 + 0.5j) - (0.5 + 0.5j)  # the first sample, from the first pixel's centre
        share = 1 / count**2
        for y in range(size):
            for start in range(0, size, LANES):
                x = min(start, size - LANES)  # the last block overlaps the one before
                red = green = blue = splat(float32(0), LANES)
                for i in range(count):
                    for j in range(count):
                        place = first + step * complex(x * count + j, y * count + i)
                        column, left, right = _neighbours(lanes * slope.real + place.real, width)
                        row, upper, lower = _neighbours(lanes * slope.imag + place.imag, height)
                        at = row * pitch + column * interleaved
                        above = _along_row(planes, interleaved, 0, at, left, right)
                        below = _along_row(planes, interleaved, pitch, at, left, right)
                        red = red + above[0] * upper + below[0] * lower
                        green = green + above[1] * upper + below[1] * lower
                        blue = blue + above[2] * upper + below[2] * lower
                out = (3 * n * size + y) * size + x
                store(crops, out, cast(cast(red * share + 0.5, int32), uint8))
                store(crops, out + size * size, cast(cast(green * share + 0.5, int32), uint8))
                store(crops, out + 2 * size * size, cast(cast(blue * share + 0.5, int32), uint8))
