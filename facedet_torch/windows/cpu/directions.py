"""The distance of a directional image from a template."""

import math
from typing import Any

import numpy as np
import torch
from numpy import float32, int32, ndarray, uintp
from torch import Tensor

from facedet_torch.jit.compiling import inlined, kernel
from facedet_torch.jit.simd import cast, load, load_word, maximum, minimum, splat, sqrt, total
from facedet_torch.jit.threads import in_chunks
from facedet_torch.windows import filters
from facedet_torch.windows.pyramid import FINE


def direction_distance(windows: Tensor, cells: Tensor, strokes: Tensor, blocks: int, contrast: float) -> Tensor:
    if windows.is_floating_point():  # after `plane` alone
        return filters.direction_distance(windows, cells, strokes, blocks, contrast)
    out = np.empty(len(windows), float32)
    steps = tuple(range(blocks))  # as a tuple, it compiles one kernel a size
    pixels = windows.flatten(1).contiguous().numpy()
    columns = torch.nn.functional.pad(strokes.T, (0, 8)).contiguous()  # cells of no weight fill the last vector
    corners = (filters.first_block(blocks) + (cells.numpy() - 1) * filters.CELL) @ [FINE, 1]
    template = columns.numpy()
    in_chunks(lambda part: _directions(pixels[part], corners, template, steps, contrast, out[part]), len(out), 256)
    return torch.from_numpy(out)


@kernel
def _directions(
    windows: ndarray, corners: ndarray, template: ndarray, steps: tuple, contrast: float, out: ndarray
) -> None:
    blocks = len(steps)
    count = len(corners)
    pitch = len(corners) + 8
    words = np.zeros((2, blocks + 1, pitch), int32)  # each row round each cell, as two lots of four pixels
    for n in range(len(windows)):
        for cell in range(count):
            for y in range(blocks + 1):
                eight = load_word(windows, (n * FINE + y) * FINE + corners[uintp(cell)])
                words[0, uintp(y), uintp(cell)] = eight
                if blocks > 3:
                    words[1, uintp(y), uintp(cell)] = eight >> 32
        distance = splat(float32(0), 8)
        for cell in range(0, count, 8):  # a lane for each
            falls = rises = cosine = splat(float32(0), 8)
            for y in range(blocks):
                upper, lower = _pixels(words, y, 0, cell), _pixels(words, y + 1, 0, cell)
                for x in range(1, blocks + 1):
                    right, diagonal = _pixels(words, y, x, cell), _pixels(words, y + 1, x, cell)
                    falling, rising = diagonal - upper, right - lower
                    falls = falls + falling * falling
                    rises = rises + rising * rising
                    cosine = cosine + falling * rising
                    upper, lower = right, diagonal
            power = maximum((falls + rises) * 0.5, 1e-12)
            sine = (falls - rises) * 0.5
            length = sqrt(cosine * cosine + sine * sine)
            weight = length / power * minimum(sqrt(power) * (1 / (blocks * contrast)), 1)
            along = cosine * load(template, cell, 8) + sine * load(template, pitch + cell, 8)
            error = sqrt(maximum(along / maximum(length, 1e-12) * 0.5 + 0.5, 0))
            distance = distance + (weight * (error - 2 / math.pi) + 2 / math.pi) * load(template, 2 * pitch + cell, 8)
        out[n] = total(distance)


@inlined
def _pixels(words: ndarray, y: int, x: int, cell: int) -> Any:
    return cast(load(words, ((x >> 2) * words.shape[1] + y) * words.shape[2] + cell, 8) >> 8 * (x & 3) & 255, float32)
