"""Images in either of their usual layouts, without a copy; and the next level of their pyramid."""

import numpy as np
import torch
from numpy import int16, ndarray, uint8
from torch import Tensor

from facedet_torch.fcn.layers import PATCH
from facedet_torch.jit.compiling import kernel
from facedet_torch.jit.simd import cast, load, store


def as_planes(image: ndarray) -> tuple[ndarray, int]:
    """A (C, H, W) view as contiguous (planes, H, W · interleaved), and that number of interleaved channels."""
    if len(image) == 3 and image.strides[0] == 1:
        return np.ascontiguousarray(image.transpose(1, 2, 0)).reshape(1, image.shape[1], -1), 3
    return np.ascontiguousarray(image), 1


def downsample(pixels: Tensor) -> Tensor:
    count, channels, height, width = pixels.shape
    images = [as_planes(image) for image in pixels.numpy()]
    _, interleaved = images[0]
    out = np.empty((count, channels // interleaved, height // PATCH, width // PATCH * interleaved), uint8)
    for (planes, _), smaller in zip(images, out, strict=True):
        _downsample(planes, interleaved, smaller)
    if interleaved > 1:
        out = out.reshape(count, height // PATCH, -1, 3).transpose(0, 3, 1, 2)
    return torch.from_numpy(out)


@kernel
def _downsample(planes: ndarray, interleaved: int, out: ndarray) -> None:
    """Sum four rows, then four columns of that, and divide by 16."""
    line = np.empty(out.shape[2] * PATCH, int16)
    for plane in range(len(out)):
        for y in range(out.shape[1]):
            a, b = planes[plane, PATCH * y], planes[plane, PATCH * y + 1]
            c, d = planes[plane, PATCH * y + 2], planes[plane, PATCH * y + 3]
            for i in range(min(len(line), planes.shape[2])):
                line[i] = int16(a[i]) + int16(b[i]) + int16(c[i]) + int16(d[i])
            row = out[plane, y]
            if interleaved == 1:
                for x in range(len(row)):
                    row[x] = (line[4 * x] + line[4 * x + 1] + line[4 * x + 2] + line[4 * x + 3] + 8) >> 4
            else:
                for x in range(len(row) // 3):
                    left = load(line, 12 * x, 3) + load(line, 12 * x + 3, 3)
                    right = load(line, 12 * x + 6, 3) + load(line, 12 * x + 9, 3)
                    store(row, 3 * x, cast((left + right + 8) >> 4, uint8))
