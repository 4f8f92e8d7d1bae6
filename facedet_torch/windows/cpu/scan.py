"""Plane subtraction and equalisation, fused with what follows. A window stays in the first-level cache."""

from typing import Any

import numpy as np
import torch
from numpy import float32, float64, int32, ndarray, uint8, uintp
from torch import Tensor

from facedet_torch.jit.compiling import helper, inlined, kernel
from facedet_torch.jit.simd import (
    cast,
    greatest,
    least,
    load,
    load_word,
    maximum,
    minimum,
    pick,
    splat,
    store,
)
from facedet_torch.jit.threads import in_chunks
from facedet_torch.windows.cpu.planes import GROUP, fill, new_tile
from facedet_torch.windows.pyramid import STEPS

CHUNK_PIXELS = 2**19  # of windows, for a thread at a time
# In `project`, a pixel adds one integer to its level's bin: a count, and above that each weight in fixed point.
COUNT_BITS = 9
COUNT_MASK = 2**COUNT_BITS - 1
SECOND_WEIGHT = 32  # the bit at which it starts
WEIGHT_RANGES = (2**22 - 256, 2**30)  # that the sum of each one's magnitudes is scaled to


def preprocess(canvas: Tensor, corners: Tensor, size: int, plane: bool, equalize: bool) -> Tensor:
    out = torch.empty(len(corners), size, size, dtype=torch.uint8)
    _scan(_preprocess, canvas, corners, size, plane, out.flatten(1), equalize)
    return out


def fuses_projection(size: int, count: int) -> bool:
    return size == STEPS and count <= len(WEIGHT_RANGES)


def project(canvas: Tensor, corners: Tensor, size: int, plane: bool, equalize: bool, weights: Tensor) -> Tensor:
    assert equalize and fuses_projection(size, len(weights))
    flat = weights.flatten(1).double().numpy()
    units = np.abs(flat).sum(1).clip(min=1e-30) / WEIGHT_RANGES[: len(flat)]
    first, *second = (flat / units[:, None]).round().astype(np.int64)
    packed = 1 + (first << COUNT_BITS)
    packed = packed + (second[0] << SECOND_WEIGHT) if second else packed.astype(int32)
    out = torch.empty(len(weights) + 2, len(corners))
    _scan(_project, canvas, corners, size, plane, out.T, packed, units)
    return out


def lookup(canvas: Tensor, corners: Tensor, size: int, plane: bool, equalize: bool, table: Tensor) -> Tensor:
    out = torch.empty(len(corners))
    _scan(_lookup, canvas, corners, size, plane, out, equalize, table.contiguous().numpy())
    return out


def _scan(run: Any, canvas: Tensor, corners: Tensor, size: int, plane: bool, out: Tensor, *more: Any) -> None:
    ramp = tuple(np.arange(1 - size, size, 2, dtype=int32))  # as a tuple, it compiles one kernel a size
    sheet, starts, results = canvas.numpy(), corners.contiguous().numpy(), out.numpy()
    chunk = CHUNK_PIXELS // size**2 // GROUP * GROUP
    in_chunks(lambda part: run(sheet, starts[part], ramp, plane, results[part], *more), len(starts), chunk)


@inlined
def _used_levels(tile: ndarray, at: int, count: int) -> tuple[int, int]:
    low = high = load(tile, at + count - 64, 64)
    for i in range(at, at + count - 64, 64):
        low = minimum(low, load(tile, i, 64))
        high = maximum(high, load(tile, i, 64))
    return int(least(low)), greatest(high) + 1


@inlined
def _count(tile: ndarray, count: int, amounts: ndarray, bins: ndarray) -> tuple[int, int]:
    """Fill a tile's histograms, (256, GROUP), and return the levels in use.

    The windows take turns, so that no increment waits for the one before, and a level's bins make one vector.
    """
    for i in range(count):
        amount = amounts[uintp(i)]
        for n in range(GROUP):
            bins[uintp(GROUP) * tile[uintp(n * count + i)] + uintp(n)] += amount
    return _used_levels(tile, 0, GROUP * count)


@inlined
def _take(bins: ndarray, level: int) -> Any:
    """One level of each histogram, which is left empty."""
    taken = load(bins, GROUP * level, GROUP)
    store(bins, GROUP * level, taken * 0)
    return taken


@inlined
def _equalized(below: Any, count: int) -> Any:
    """The extra half keeps float rounding away from whole numbers."""
    return cast(cast(below, float32) * (255 / count) + (count + 1) / (2 * count), int32)


@helper
def _tabulate(tile: ndarray, ramp: tuple, ones: ndarray, bins: ndarray, tables: ndarray, levels: int) -> None:
    """Each window's equalised value of each level in use, on a scale of `levels`."""
    low, end = _count(tile, len(ramp) ** 2, ones, bins)
    below = splat(int32(0), GROUP)
    for level in range(low, end):
        below = below + _take(bins, level)
        store(tables, GROUP * level, cast(_equalized(below, len(ramp) ** 2) * levels >> 8, uint8))


@kernel
def _preprocess(canvas: ndarray, corners: ndarray, ramp: tuple, plane: bool, out: ndarray, equalize: bool) -> None:
    count = len(ramp) ** 2
    tile, workspace = new_tile(len(ramp))
    ones = np.ones(count, int32)
    bins = np.zeros(256 * GROUP, int32)
    tables = np.empty(256 * GROUP, uint8)
    table = np.empty(256 + 16, uint8)  # one window's, for `pick`
    for start in range(0, len(corners), GROUP):
        fill(canvas, corners[start : start + GROUP], ramp, plane, tile, workspace)
        if equalize:
            _tabulate(tile, ramp, ones, bins, tables, 256)
        for n in range(min(GROUP, len(corners) - start)):
            low, end = _used_levels(tile, n * count, count) if equalize else (0, 0)
            for level in range(low, end):
                table[uintp(level)] = tables[uintp(GROUP * level + n)]
            for step in range(0, count, 128):
                i = min(step, count - 128)
                pixels = load(tile, n * count + i, 128)
                picked = pixels * 0 if equalize else pixels
                for level in range(low, end, 16):
                    picked = picked + pick(load(table, level, 16), pixels - level)
                store(out, (start + n) * count + i, picked)


@kernel
def _project(
    canvas: ndarray, corners: ndarray, ramp: tuple, plane: bool, out: ndarray, packed: ndarray, units: ndarray
) -> None:
    tile, workspace = new_tile(STEPS)
    bins = np.zeros(GROUP * 256, packed.dtype)
    sums = np.empty((4, GROUP), float32)
    for start in range(0, len(corners), GROUP):
        fill(canvas, corners[start : start + GROUP], ramp, plane, tile, workspace)
        _weigh(tile, packed, units, bins, sums, out[start : start + GROUP])


@helper
def _weigh(tile: ndarray, packed: ndarray, units: ndarray, bins: ndarray, sums: ndarray, out: ndarray) -> None:
    """A histogram that sums the weights too gives the dot products level by level, with no equalised pixel."""
    count = STEPS**2
    low, end = _count(tile, count, packed, bins)
    below = splat(int32(0), GROUP)
    offset = squares = first = second = splat(float32(0), GROUP)  # the first two stay small enough to be exact
    for level in range(low, end):
        fields = _take(bins, level)
        lower = cast(fields, int32)
        below = below + (lower & COUNT_MASK)
        value = cast(_equalized(below, count) - 128, float32)
        weighted = value * cast(lower & COUNT_MASK, float32)
        offset = offset + weighted
        squares = squares + weighted * value
        first = first + value * cast(lower >> COUNT_BITS, float32)
        if len(units) > 1:
            borrowed = lower >> 31  # -1 where the lower half is negative
            upper = cast(cast(fields, np.int64) >> SECOND_WEIGHT, int32) - borrowed
            second = second + value * cast(upper, float32)
    for row, lanes in enumerate((offset, squares, first, second)):
        store(sums, GROUP * row, lanes)
    for n in range(len(out)):
        out[n, 0] = 128 + sums[0, n] * (1 / count)
        out[n, 1] = sums[1, n] - float64(sums[0, n]) ** 2 / count
        for k in range(len(units)):
            out[n, 2 + k] = sums[2 + k, n] * units[k]


@kernel
def _lookup(
    canvas: ndarray, corners: ndarray, ramp: tuple, plane: bool, out: ndarray, equalize: bool, table: ndarray
) -> None:
    tile, workspace = new_tile(len(ramp))
    ones = np.ones(len(ramp) ** 2, int32)
    bins = np.zeros(256 * GROUP, int32)
    columns = np.empty(256 * GROUP, uint8)
    for i in range(len(columns)):
        columns[i] = i // GROUP * table.shape[1] >> 8
    for start in range(0, len(corners), GROUP):
        fill(canvas, corners[start : start + GROUP], ramp, plane, tile, workspace)
        if equalize:
            _tabulate(tile, ramp, ones, bins, columns, table.shape[1])
        _look_up(tile, ramp, table, columns, out[start : start + GROUP])


@helper
def _look_up(tile: ndarray, ramp: tuple, table: ndarray, columns: ndarray, out: ndarray) -> None:
    count = len(ramp) ** 2
    step = uintp(GROUP)
    for n in range(len(out)):
        own = columns[n:]
        a = b = c = d = float32(0)  # four sums, so that no addition waits for the one before
        for i in range(count // 4):
            four = load_word(tile, n * count + 4 * i)
            a += table[uintp(4 * i), own[step * uintp(four & 255)]]
            b += table[uintp(4 * i + 1), own[step * uintp(four >> 8 & 255)]]
            c += table[uintp(4 * i + 2), own[step * uintp(four >> 16 & 255)]]
            d += table[uintp(4 * i + 3), own[step * uintp(four >> 24 & 255)]]
        out[n] = (a + b) + (c + d)
