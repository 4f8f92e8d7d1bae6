"""HOG over a canvas, and its product with weights at the windows alone."""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from numpy import float32, int64, ndarray, uintp
from torch import Tensor

from facedet_torch.jit.compiling import inlined, kernel
from facedet_torch.jit.simd import load, minimum, splat, store, total
from facedet_torch.jit.threads import in_chunks
from facedet_torch.windows.filters import CELL, HOG_BINS, HOG_CAP, HOG_CELLS, HOG_FLOOR, HOG_HALO, HOG_REACH, polar

LANES = 16
ROW = 12 * LANES  # floats that hold a row of a window's cells
SPAN = 2 * HOG_REACH + 1  # cells a side, of a cell's surroundings
SLOPES = 511  # that gx or gy can have
BAND = 36  # rows of cells in a task
CHUNK = 640  # windows in a task


def hog_dots(canvas: Tensor, corners: Tensor, weights: Tensor) -> Tensor:
    pixels = canvas.numpy()
    rows, columns = (side // CELL - 2 - SPAN for side in pixels.shape)
    # A window takes every other cell, so a row's even ones lie apart from its odd ones. Reads may pass their end.
    cells = np.empty((rows, 2, columns // 2 + 2, HOG_BINS), float32)
    votes = _votes()
    in_chunks(lambda band: _cells(pixels[CELL * band.start :], votes, columns, cells[band]), rows, BAND)
    padded = F.pad(weights.flatten(1), (0, ROW - HOG_CELLS * HOG_BINS)).numpy()
    places, out = corners.numpy(), np.empty(len(corners), float32)
    in_chunks(lambda part: _dots(cells, pixels.shape[1], places[part], padded, out[part]), len(out), CHUNK)
    return torch.from_numpy(out)


@cache
def _votes() -> ndarray:
    """For each gy and gx: the gradient's length, and its direction within one turn."""
    slopes = torch.arange(SLOPES, dtype=torch.float32, device="cpu") - SLOPES // 2
    length, turn = polar(*torch.meshgrid(slopes, slopes, indexing="xy"))
    return torch.stack([length, turn % HOG_BINS], 2).numpy().ravel()


@kernel
def _cells(pixels: ndarray, votes: ndarray, columns: int, out: ndarray) -> None:
    sums = _blocks(pixels, votes, len(out) + SPAN, columns + SPAN)
    rows, wide, pitch = sums.shape
    energies = np.empty((rows - 1, wide - 1), float32)
    for y in range(rows - 1):
        for x in range(wide - 1):
            at, below = (y * wide + x) * pitch, ((y + 1) * wide + x) * pitch
            upper = load(sums, at, HOG_BINS) + load(sums, at + pitch, HOG_BINS)
            cell = upper + load(sums, below, HOG_BINS) + load(sums, below + pitch, HOG_BINS)
            store(sums, at, cell)
            energies[y, x] = total(cell * cell)
    out[:, :, columns // 2 :] = 0
    for y in range(len(out)):
        stacked = energies[y : y + SPAN].sum(0)
        for x in range(columns):
            energy = float32(0)
            for near in range(x, x + SPAN):
                energy += stacked[uintp(near)]
            cell = load(sums, ((y + HOG_REACH) * wide + x + HOG_REACH) * pitch, HOG_BINS)
            scale = float32(1) / np.sqrt(energy / float32(SPAN**2) + float32(HOG_FLOOR))
            store(out, _place(out, y, x), minimum(cell * scale, HOG_CAP))


@kernel
def _blocks(pixels: ndarray, votes: ndarray, rows: int, columns: int) -> ndarray:
    """The histograms of blocks of 3 px. A spare bin stands for the first, which saves wrapping each pixel's index."""
    sums = np.zeros((rows, columns, HOG_BINS + 1), float32)
    for y in range(CELL * rows):
        above, level, below = pixels[y + CELL - 1], pixels[y + CELL], pixels[y + CELL + 1]
        own = sums[y // CELL].reshape(-1)
        for offset in range(CELL, 2 * CELL):  # neighbours in turn would wait for one another's sums
            for block in range(columns):
                x = block * CELL + offset
                gx = int64(level[uintp(x + 1)]) - int64(level[uintp(x - 1)])
                gy = int64(below[uintp(x)]) - int64(above[uintp(x)])
                entry = 2 * (gy * SLOPES + gx + SLOPES**2 // 2)
                length, turn = votes[uintp(entry)], votes[uintp(entry + 1)]
                lower = int64(turn)
                upper_share = (turn - float32(lower)) * length
                at = block * (HOG_BINS + 1) + lower
                own[uintp(at)] += length - upper_share
                own[uintp(at + 1)] += upper_share
    for y in range(rows):
        for block in range(columns):
            sums[y, block, 0] += sums[y, block, HOG_BINS]
    return sums


@inlined
def _place(cells: ndarray, y: int, x: int) -> int:
    return ((2 * y + x % 2) * cells.shape[2] + x // 2) * HOG_BINS


@kernel
def _dots(cells: ndarray, pitch: int, corners: ndarray, weights: ndarray, out: ndarray) -> None:
    for n, corner in enumerate(corners):
        top, left = (corner // pitch - HOG_HALO) // CELL, (corner % pitch - HOG_HALO) // CELL
        even = odd = splat(float32(0), LANES)
        for y in range(HOG_CELLS):
            at = _place(cells, top + 2 * y, left)
            for k in range(0, ROW, 2 * LANES):
                even = even + load(cells, at + k, LANES) * load(weights, y * ROW + k, LANES)
                odd = odd + load(cells, at + k + LANES, LANES) * load(weights, y * ROW + k + LANES, LANES)
        out[n] = total(even + odd)
