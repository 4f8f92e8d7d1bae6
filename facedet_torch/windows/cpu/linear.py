"""Dot products and moments of windows that are not equalised."""

import numpy as np
import torch
from numpy import float32, float64, ndarray
from torch import Tensor

from facedet_torch.jit.compiling import kernel
from facedet_torch.jit.simd import cast, load, maximum, splat, store
from facedet_torch.jit.threads import in_chunks
from facedet_torch.windows import reference
from facedet_torch.windows.pyramid import STEPS


def correlate(canvas: Tensor, corners: Tensor, plane: bool, weights: Tensor) -> Tensor:
    if weights.shape[-1] != STEPS:  # floats hold the sums of only the small window exactly
        return reference.correlate(canvas, corners, plane, weights)
    centred = torch.empty(canvas.numel() + 64)
    torch.sub(canvas.view(-1), torch.tensor(128.0), out=centred[:-64])
    centred[-64:] = 0
    out = np.empty((len(weights) + 2, len(corners)), float32)
    starts = corners.contiguous().numpy()
    arguments = centred.numpy(), canvas.shape[1], starts, plane, weights.contiguous().numpy(), out
    in_chunks(lambda part: _correlate(*arguments, part.start, part.stop), len(starts), 2**14)
    return torch.from_numpy(out)


@kernel
def _correlate(
    centred: ndarray, pitch: int, corners: ndarray, plane: bool, weights: ndarray, out: ndarray, n: int, end: int
) -> None:
    """Up to 32 neighbouring windows at a time, one to a lane."""
    size = STEPS
    count = STEPS * STEPS
    columns, results = np.empty(3 * 64, float32), np.empty(32 * len(out), float32)
    while n < end:
        at = corners[n]
        run = 1
        while run < min(32, end - n) and corners[n + run] == at + run:
            run += 1
        for x in range(0, 64, 32):
            sums = squares = rising = splat(float32(0), 32)
            for y in range(size):
                pixels = load(centred, at + y * pitch + x, 32)
                sums = sums + pixels
                squares = squares + pixels * pixels
                rising = rising + pixels * (2 * y + 1 - size)
            store(columns, x, sums)
            store(columns, 64 + x, squares)
            store(columns, 128 + x, rising)
        sums = squares = across = down = splat(float32(0), 32)
        for x in range(size):
            sums, squares = sums + load(columns, x, 32), squares + load(columns, 64 + x, 32)
        offset = cast(sums, float64)
        spread = cast(squares, float64) - offset * offset * (1 / count)
        if plane:
            for x in range(size):
                across = across + load(columns, x, 32) * (2 * x + 1 - size)
                down = down + load(columns, 128 + x, 32)
            u, v = cast(across, float64), cast(down, float64)
            spread = spread - (u * u + v * v) * (3 / (count * (count - 1)))
            sums = sums * 0
        store(results, 0, sums * (1 / count) + 128)
        store(results, 32, maximum(cast(spread, float32), 0))
        for k in range(len(weights)):
            even = odd = splat(float32(0), 32)
            for y in range(size):
                row = weights[k, y]
                for x in range(0, size, 2):
                    even = even + load(centred, at + y * pitch + x, 32) * row[x]
                    odd = odd + load(centred, at + y * pitch + x + 1, 32) * row[x + 1]
            store(results, 64 + 32 * k, even + odd)
        for k in range(len(out)):
            if run == 32:
                store(out, k * out.shape[1] + n, load(results, 32 * k, 32))
            else:
                for lane in range(run):
                    out[k, n + lane] = results[32 * k + lane]
        n += run
