"""Plane subtraction and equalisation, fused with what follows. A window stays in the first-level cache."""

from typing import Any

import numpy as np
import torch
from numpy import float32, float64, int16, int32, ndarray, uint8, uintp
from torch import Tensor

from facedet_torch.kernels.compiling import helper, inlined, kernel
from facedet_torch.kernels.simd import (
    cast,
    from_tuple,
    greatest,
    least,
    load,
    load_word,
    maximum,
    minimum,
    padded,
    pick,
    splat,
    store,
)
from facedet_torch.kernels.threads import in_chunks
from facedet_torch.ops import scan
from facedet_torch.ops.pyramid import FINE, STEPS

CHUNK_PIXELS = 2**19  # of windows, for a thread at a time
GROUP = 8  # windows in a tile, which go through each step together
SLACK = 64  # bytes after a tile, for vectors that overhang it


def levels(canvas: Tensor, corners: Tensor, size: int, plane: bool, equalize: bool) -> Tensor:
    out = torch.empty(len(corners), size, size, dtype=torch.uint8)
    _scan(_levels, canvas, corners, size, plane, out.flatten(1), equalize)
    return out


def project(canvas: Tensor, corners: Tensor, size: int, plane: bool, equalize: bool, weights: Tensor) -> Tensor:
    if size != STEPS or not equalize or len(weights) > 2:

        def work(tile: Tensor) -> Tensor:
            return scan.moments_and_dots(levels(canvas, tile, size, plane, equalize), weights)

        return scan.in_tiles(work, corners, size).T
    # A pixel adds one integer to its level's bin: a count in 9 bits, then each weight in fixed point.
    flat = weights.flatten(1).double().numpy()
    units = np.abs(flat).sum(1).clip(min=1e-30) / np.array([2**22 - 256, 2**30])[: len(flat)]
    fields = (flat / units[:, None]).round().astype(np.int64)
    packed = (1 + (fields[0] << 9)).astype(int32) if len(flat) == 1 else 1 + (fields[0] << 9) + (fields[1] << 32)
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
def _divide(origin: int, slope: int, u: Any, divisor: int) -> tuple[Any, Any]:
    """The floor and the remainder of (origin + slope·u) / divisor. Doubles hold these integers exactly."""
    numerators = cast(u, float64) * slope + origin
    floors = cast(numerators * (1 / divisor) + (1024 + 0.5 / divisor), int32) - 1024
    return floors, cast(numerators - cast(floors, float64) * divisor, int32)


@inlined
def _subtract_small_plane(canvas: ndarray, corner: int, ramp: tuple, sums: tuple, tile: ndarray, at: int) -> None:
    """In fixed point. The rounding errors, and the bias that outweighs them, stay below one part in 53,200."""
    size, u, (level, across, down) = len(ramp), from_tuple(ramp), sums
    unit = 2**22 / (size**2 * (size**2 - 1) / 3)
    slope_x, slope_y = int32(np.rint(-across * unit)), int32(np.rint(-down * unit))
    shift = padded(u) * slope_x + (int32((128.5 - level / size**2) * 2**22) + 32 + slope_y * (1 - size))
    for y in range(size):
        flat = cast(padded(load(canvas, corner + y * canvas.shape[1], u)), int16) + cast(shift >> 22, int16)
        store(tile, at + y * size, cast(minimum(maximum(flat, 0), 255), uint8))  # the next row covers the padding
        shift = shift + 2 * slope_y


@inlined
def _subtract_large_plane(
    canvas: ndarray, corner: int, ramp: tuple, sums: tuple, tile: ndarray, at: int, rows: ndarray
) -> None:
    """A pixel gains two quotients and a carry. Remainders are compared in halves, to stay in 16 bits."""
    size, u, (level, across, down) = len(ramp), from_tuple(ramp), sums
    divisor = size**2 * (size**2 - 1)
    whole, part = _divide(128 * divisor, -3 * down, u, divisor)
    part = divisor - 1 - part
    store(rows, 0, cast(whole, int16))
    store(rows, 64, cast(part >> 15, int16))
    store(rows, 128, cast(part & 32767, int16))
    whole, part = _divide(divisor // 2 - (size**2 - 1) * level, -3 * across, u, divisor)
    high, low = cast(padded(part >> 15), int16), cast(padded(part & 32767), int16)
    whole = cast(padded(whole), int16)
    for y in range(size):
        carry = high + (low > rows[128 + y]) > rows[64 + y]
        flat = cast(padded(load(canvas, corner + y * canvas.shape[1], u)), int16) + whole + rows[y] + carry
        store(tile, at + y * size, cast(minimum(maximum(flat, 0), 255), uint8))


@helper
def _slide(canvas: ndarray, corners: ndarray, ramp: tuple, state: ndarray, sums: ndarray) -> None:
    """Each window's ΣI, Σ(uI) and Σ(vI), slid on from the window before, which `state` remembers."""
    size, pitch = len(ramp), canvas.shape[1]
    previous, level, across, down = state[128], state[129], state[130], state[131]
    for n in range(len(corners)):
        corner = corners[n]
        if not 0 < corner - previous < size:
            for i in range(128):
                state[i] = 0
            previous, level, across, down = corner - size, 0, 0, 0
        for x in range(previous + size, corner + size):
            column = rising = 0
            for y in range(size):
                column += canvas[0, uintp(x + y * pitch)]  # a flat index
                rising += column
            leaving, entering = uintp((x - size) & 63), uintp(x & 63)
            rising = (size + 1) * column - 2 * rising
            across += (size + 1) * state[leaving] + (size - 1) * column - 2 * level
            level, down = level + column - state[leaving], down + rising - state[uintp(64) + leaving]
            state[entering], state[uintp(64) + entering] = column, rising
        previous, sums[n, 0], sums[n, 1], sums[n, 2] = corner, level, across, down
    state[128], state[129], state[130], state[131] = previous, level, across, down


@helper
def _fill(canvas: ndarray, corners: ndarray, ramp: tuple, plane: bool, tile: ndarray, scratch: tuple) -> None:
    """Cut out the windows, less their planes."""
    size, pitch, (state, sums, rows) = len(ramp), canvas.shape[1], scratch
    if plane:
        _slide(canvas, corners, ramp, state, sums)
    for n in range(len(corners)):
        own, at = (sums[n, 0], sums[n, 1], sums[n, 2]), n * size * size
        if not plane:
            for y in range(size):
                store(tile, at + y * size, load(canvas, corners[n] + y * pitch, from_tuple(ramp)))
        elif size == STEPS:
            _subtract_small_plane(canvas, corners[n], ramp, own, tile, at)
        else:
            _subtract_large_plane(canvas, corners[n], ramp, own, tile, at, rows)


@kernel
def _workspace(size: int) -> tuple[ndarray, tuple]:
    """A tile, and scratch for `_fill`. The state is the last 64 columns' two sums, and the last window and its sums."""
    state = np.zeros(132, np.int64)
    state[128] = -FINE
    return np.zeros(GROUP * size**2 + SLACK, uint8), (state, np.zeros((GROUP, 3), np.int64), np.empty(192, int16))


@inlined
def _used_levels(tile: ndarray, at: int, count: int) -> tuple[int, int]:
    low = high = load(tile, at + count - 64, 64)
    for i in range(at, at + count - 64, 64):
        low, high = minimum(low, load(tile, i, 64)), maximum(high, load(tile, i, 64))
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
    (low, end), below = _count(tile, len(ramp) ** 2, ones, bins), splat(int32(0), GROUP)
    for level in range(low, end):
        below = below + _take(bins, level)
        store(tables, GROUP * level, cast(_equalized(below, len(ramp) ** 2) * levels >> 8, uint8))


@kernel
def _levels(canvas: ndarray, corners: ndarray, ramp: tuple, plane: bool, out: ndarray, equalize: bool) -> None:
    count, (tile, scratch) = len(ramp) ** 2, _workspace(len(ramp))
    ones, bins, tables = np.ones(count, int32), np.zeros(256 * GROUP, int32), np.empty(256 * GROUP, uint8)
    table = np.empty(256 + 16, uint8)  # one window's, for `pick`
    for start in range(0, len(corners), GROUP):
        _fill(canvas, corners[start : start + GROUP], ramp, plane, tile, scratch)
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
    tile, scratch = _workspace(STEPS)
    bins, sums = np.zeros(GROUP * 256, packed.dtype), np.empty((4, GROUP), float32)
    for start in range(0, len(corners), GROUP):
        _fill(canvas, corners[start : start + GROUP], ramp, plane, tile, scratch)
        _weigh(tile, packed, units, bins, sums, out[start : start + GROUP])


@helper
def _weigh(tile: ndarray, packed: ndarray, units: ndarray, bins: ndarray, sums: ndarray, out: ndarray) -> None:
    """A histogram that sums the weights too gives the dot products level by level, with no equalised pixel."""
    count = STEPS**2
    (low, end), below = _count(tile, count, packed, bins), splat(int32(0), GROUP)
    offset = squares = first = second = splat(float32(0), GROUP)  # the first two stay small enough to be exact
    for level in range(low, end):
        fields = _take(bins, level)
        lower = cast(fields, int32)
        below = below + (lower & 511)
        value = cast(_equalized(below, count) - 128, float32)
        weighted = value * cast(lower & 511, float32)
        offset, squares = offset + weighted, squares + weighted * value
        first = first + value * cast(lower >> 9, float32)
        if len(units) > 1:
            second = second + value * cast(cast(cast(fields, np.int64) >> 32, int32) - (lower >> 31), float32)
    for row, lanes in enumerate((offset, squares, first, second)):
        store(sums, GROUP * row, lanes)
    for n in range(len(out)):
        out[n, 0], out[n, 1] = 128 + sums[0, n] * (1 / count), sums[1, n] - float64(sums[0, n]) ** 2 / count
        for k in range(len(units)):
            out[n, 2 + k] = sums[2 + k, n] * units[k]


@kernel
def _lookup(
    canvas: ndarray, corners: ndarray, ramp: tuple, plane: bool, out: ndarray, equalize: bool, table: ndarray
) -> None:
    (tile, scratch), ones = _workspace(len(ramp)), np.ones(len(ramp) ** 2, int32)
    bins, columns = np.zeros(256 * GROUP, int32), np.empty(256 * GROUP, uint8)
    for i in range(len(columns)):
        columns[i] = i // GROUP * table.shape[1] >> 8
    for start in range(0, len(corners), GROUP):
        _fill(canvas, corners[start : start + GROUP], ramp, plane, tile, scratch)
        if equalize:
            _tabulate(tile, ramp, ones, bins, columns, table.shape[1])
        _look_up(tile, ramp, table, columns, out[start : start + GROUP])


@helper
def _look_up(tile: ndarray, ramp: tuple, table: ndarray, columns: ndarray, out: ndarray) -> None:
    count, step = len(ramp) ** 2, uintp(GROUP)
    for n in range(len(out)):
        own, a, b, c, d = columns[n:], float32(0), float32(0), float32(0), float32(0)
        for i in range(count // 4):
            four = load_word(tile, n * count + 4 * i)
            a += table[uintp(4 * i), own[step * uintp(four & 255)]]
            b += table[uintp(4 * i + 1), own[step * uintp(four >> 8 & 255)]]
            c += table[uintp(4 * i + 2), own[step * uintp(four >> 16 & 255)]]
            d += table[uintp(4 * i + 3), own[step * uintp(four >> 24 & 255)]]
        out[n] = (a + b) + (c + d)
