"""The distance of a directional image from a template."""

import math

import numpy as np
import torch
from numpy import float32, ndarray, uintp
from torch import Tensor

from facedet_torch.kernels.simd import (
    cast,
    kernel,
    load,
    maximum,
    minimum,
    splat,
    sqrt,
    store,
    total,
)
from facedet_torch.kernels.threads import in_chunks
from facedet_torch.ops.filters import CELL, first_block
from facedet_torch.ops.pyramid import FINE


def direction_distance(windows: Tensor, cells: Tensor, strokes: Tensor, blocks: int, contrast: float) -> Tensor:
    out = np.empty(len(windows), float32)
    pixels = windows.flatten(1).contiguous().numpy()
    columns = torch.nn.functional.pad(strokes.T, (0, 8)).contiguous()  # cells of no weight fill the last vector
    template = (first_block(blocks) + (cells - 1) * CELL).numpy(), columns.numpy()
    in_chunks(lambda part: _directions(pixels[part], *template, blocks, contrast, out[part]), len(out), 256)
    return torch.from_numpy(out)


@kernel
def _directions(
    windows: ndarray, corners: ndarray, template: ndarray, blocks: int, contrast: float, out: ndarray
) -> None:
    size, count = FINE, len(corners)
    # For each row of cells, its columns' sums of 2(gx² + gy²), gx² - gy² and 4·gx·gy, in rows of 64.
    sums, needed = np.zeros(size * 192, float32), np.zeros(size, np.bool_)
    for cell in range(count):
        needed[corners[cell, 0]] = True
    cells, window = np.zeros((3, count + 8), float32), np.zeros(size * size + 128, float32)
    for n in range(len(windows)):
        for i in range(0, size * size, 16):
            store(window, i, cast(load(windows, n * size * size + i, 16), float32))
        for top in range(size):
            for x in range(0, 64 * needed[top], 16):
                energy = difference = cross = splat(float32(0), 16)
                for at in range(top * size + x, (top + blocks) * size, size):
                    falling = load(window, at + size + 1, 16) - load(window, at, 16)
                    rising = load(window, at + 1, 16) - load(window, at + size, 16)
                    energy, cross = energy + falling * falling, cross + rising * rising
                    difference = difference + falling * rising
                store(sums, top * 192 + x, energy + cross)
                store(sums, top * 192 + 64 + x, difference)
                store(sums, top * 192 + 128 + x, energy - cross)
        for cell in range(count):
            at, a, b, c = corners[cell, 0] * 192 + corners[cell, 1], float32(0), float32(0), float32(0)
            for x in range(at, at + blocks):
                a, b, c = a + sums[uintp(x)], b + sums[uintp(x + 64)], c + sums[uintp(x + 128)]
            cells[0, cell], cells[1, cell], cells[2, cell] = a, b, c
        distance, pitch = splat(float32(0), 8), count + 8
        for cell in range(0, count, 8):
            power = maximum(load(cells, cell, 8) * 0.5, 1e-12)
            cosine, sine = load(cells, pitch + cell, 8), load(cells, 2 * pitch + cell, 8) * 0.5
            length = sqrt(cosine * cosine + sine * sine)
            weight = length / power * minimum(sqrt(power) * (1 / (blocks * contrast)), 1)
            along = cosine * load(template, cell, 8) + sine * load(template, pitch + cell, 8)
            error = sqrt(maximum(along / maximum(length, 1e-12) * 0.5 + 0.5, 0))
            distance = distance + (weight * (error - 2 / math.pi) + 2 / math.pi) * load(template, 2 * pitch + cell, 8)
        out[n] = total(distance)
