"""Gabor magnitudes at the eyes alone. A row of windows is filtered down each column once, and then along itself."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy import float32, ndarray, uintp
from torch import Tensor

from facedet_torch.devices import full_precision
from facedet_torch.jit.compiling import inlined, kernel
from facedet_torch.jit.simd import load, splat, sqrt, store
from facedet_torch.jit.threads import in_chunks
from facedet_torch.windows.filters import CELL, EYE, EYES_APART, ORIENTATIONS
from facedet_torch.windows.tiles import in_tiles

LANES = 2 * ORIENTATIONS  # real parts, and then imaginary ones
CHUNK = 640  # windows


def jets(
    canvas: Tensor, corners: Tensor, halo: int, bank: Sequence[Tensor], then: Callable[[Tensor], Tensor]
) -> Tensor:
    pitch = canvas.shape[1]
    levels = canvas.float().sub_(128).numpy().ravel()
    filters = tuple(weights.numpy() for weights in bank)

    def work(tile: Tensor) -> Tensor:
        eyes = tile.numpy().astype(np.int64) + EYE * (pitch + 1)
        out = np.empty((len(eyes), 2, len(bank) * ORIENTATIONS), float32)
        in_chunks(lambda part: _jets(levels, pitch, eyes[part], filters, out[part]), len(eyes), CHUNK)
        return then(torch.from_numpy(out))

    with full_precision(canvas.device):
        return in_tiles(work, corners, 1, 16 * CHUNK)


@kernel
def _jets(levels: ndarray, pitch: int, eyes: ndarray, filters: tuple, out: ndarray) -> None:
    columns = np.zeros((pitch + 2 * CELL) * LANES, float32)
    magnitudes = np.empty((pitch // CELL + 1) * ORIENTATIONS, float32)
    start = 0
    while start < len(eyes):
        end = start + 1
        while end < len(eyes) and eyes[end] == eyes[end - 1] + CELL:
            end += 1
        points = end - start + EYES_APART
        for scale, weights in enumerate(filters):
            taps = weights.shape[1]
            first = eyes[start] - taps // 2 * (pitch + 1)
            _down(levels, pitch, first, (points - 1) * CELL + taps, weights, columns)
            _across(columns, points, weights, magnitudes)
            for n in range(end - start):
                for eye in range(2):
                    jet = load(magnitudes, (n + eye * EYES_APART) * ORIENTATIONS, ORIENTATIONS)
                    store(out, (2 * (start + n) + eye) * out.shape[2] + scale * ORIENTATIONS, jet)
        start = end


@inlined
def _down(levels: ndarray, pitch: int, first: int, count: int, weights: ndarray, columns: ndarray) -> None:
    """Four columns at a time. The last few may be spare."""
    taps = weights.shape[1]
    for x in range(0, count, 4):
        s0 = s1 = s2 = s3 = splat(float32(0), LANES)
        for tap in range(taps):
            factor = load(weights, (taps + tap) * LANES, LANES)
            at = first + tap * pitch + x
            s0, s1 = s0 + factor * levels[uintp(at)], s1 + factor * levels[uintp(at + 1)]
            s2, s3 = s2 + factor * levels[uintp(at + 2)], s3 + factor * levels[uintp(at + 3)]
        store(columns, x * LANES, s0)
        store(columns, (x + 1) * LANES, s1)
        store(columns, (x + 2) * LANES, s2)
        store(columns, (x + 3) * LANES, s3)


@inlined
def _across(columns: ndarray, points: int, weights: ndarray, magnitudes: ndarray) -> None:
    """The sums of (a + ib)(c + id), at each step of the scan."""
    for point in range(points):
        ac = bd = ad = bc = splat(float32(0), ORIENTATIONS)
        for tap in range(weights.shape[1]):
            at = (point * CELL + tap) * LANES
            a, b = load(columns, at, ac), load(columns, at + ORIENTATIONS, ac)
            c, d = load(weights, tap * LANES, ac), load(weights, tap * LANES + ORIENTATIONS, ac)
            ac, bd, ad, bc = ac + a * c, bd + b * d, ad + a * d, bc + b * c
        real, imaginary = ac - bd, ad + bc
        store(magnitudes, point * ORIENTATIONS, sqrt(real * real + imaginary * imaginary))
