"""Plane subtraction and equalisation, fused with what follows. A window stays in the first-level cache."""

from typing import Any

import numpy as np
import torch
from numpy import float32, float64, int16, int32, ndarray, uint8, uintp
from torch import Tensor

from facedet_torch.kernels.simd import (
    cast,
    from_tuple,
    greatest,
    helper,
    inlined,
    kernel,
    last_lane,
    least,
    load,
    load_word,
    maximum,
    minimum,
    padded,
    pick,
    running_total,
    splat,
    store,
    total,
)
from facedet_torch.kernels.threads import in_chunks
from facedet_torch.ops import scan
from facedet_torch.ops.pyramid import FINE, STEPS

CHUNK_PIXELS = 2**19  # of windows, for a thread at a time
TILE = 12_800  # pixels of windows that go through each step together
SLACK = 128  # bytes after a tile, for vectors that overhang it
SECOND = 272  # where a second histogram starts; with two, equal levels seldom wait on each other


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
    chunk = CHUNK_PIXELS // size**2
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
def _workspace() -> tuple[ndarray, tuple]:
    """A tile, and scratch for `_fill`. The state is the last 64 columns' two sums, and the last window and its sums."""
    state = np.zeros(132, np.int64)
    state[128] = -FINE
    return np.zeros(TILE + SLACK, uint8), (state, np.zeros((TILE // STEPS**2, 3), np.int64), np.empty(192, int16))


@inlined
def _used_levels(tile: ndarray, at: int, count: int) -> range:
    low = high = load(tile, at + count - 32, 32)
    for i in range(at, at + count - 32, 32):
        low, high = minimum(low, load(tile, i, 32)), maximum(high, load(tile, i, 32))
    return range(least(low) // 16 * 16, greatest(high) + 1, 16)


@inlined
def _take_bins(bins: ndarray, level: int) -> Any:
    """Sixteen levels of both histograms, which are left empty."""
    both = load(bins, level, 16) + load(bins, SECOND + level, 16)
    store(bins, level, both * 0)
    store(bins, SECOND + level, both * 0)
    return both


@inlined
def _equalized(below: Any, count: int) -> Any:
    """The extra half keeps float rounding away from whole numbers."""
    return cast(cast(below, float32) * (255 / count) + (count + 1) / (2 * count), int32)


@inlined
def _tabulate(tile: ndarray, at: int, count: int, bins: ndarray, table: ndarray, levels: int) -> range:
    """Each used level's equalised value, on a scale of `levels`."""
    used, below = _used_levels(tile, at, count), int16(0)
    for i in range(at, at + count, 8):
        eight = load_word(tile, i)
        for lane in range(8):
            bins[uintp(SECOND * (lane % 2) + (eight >> 8 * lane & 255))] += 1
    for level in used:
        sums = running_total(cast(_take_bins(bins, level), int16)) + below
        below = last_lane(sums)
        store(table, level, cast(minimum(maximum(_equalized(sums, count) * levels >> 8, 0), 255), uint8))
    return used


@kernel
def _levels(canvas: ndarray, corners: ndarray, ramp: tuple, plane: bool, out: ndarray, equalize: bool) -> None:
    count, (tile, scratch) = len(ramp) ** 2, _workspace()
    bins, table, mapped = np.zeros(2 * SECOND, int32), np.empty(256, uint8), np.empty(count + SLACK, uint8)
    for start in range(0, len(corners), TILE // count):
        some = corners[start : start + TILE // count]
        _fill(canvas, some, ramp, plane, tile, scratch)
        for n in range(len(some)):
            if equalize:
                used = _tabulate(tile, n * count, count, bins, table, 256)
                for i in range(0, count, 128):
                    pixels, picked = load(tile, n * count + i, 128), splat(uint8(0), 128)
                    for level in used:
                        picked = picked + pick(load(table, level, 16), pixels - level)
                    store(mapped, i, picked)
            for i in range(0, count, 80):
                store(out, (start + n) * count + i, load(mapped, i, 80) if equalize else load(tile, n * count + i, 80))


@kernel
def _project(
    canvas: ndarray, corners: ndarray, ramp: tuple, plane: bool, out: ndarray, packed: ndarray, units: ndarray
) -> None:
    (tile, scratch), bins, step = _workspace(), np.zeros(2 * SECOND, packed.dtype), TILE // STEPS**2
    for start in range(0, len(corners), step):
        _fill(canvas, corners[start : start + step], ramp, plane, tile, scratch)
        _weigh(tile, packed, units, bins, out[start : start + step])


@helper
def _weigh(tile: ndarray, packed: ndarray, units: ndarray, bins: ndarray, out: ndarray) -> None:
    """A histogram that sums the weights too gives the dot products level by level, with no equalised pixel."""
    count = STEPS * STEPS
    for n in range(len(out)):
        used, below = _used_levels(tile, n * count, count), int16(0)
        for i in range(count // 8):
            eight = load_word(tile, n * count + 8 * i)
            for lane in range(8):
                bins[uintp(SECOND * (lane % 2) + (eight >> 8 * lane & 255))] += packed[uintp(8 * i + lane)]
        sums = squares = first = second = splat(float32(0), 16)  # the first two stay small enough to be exact
        for level in used:
            fields = _take_bins(bins, level)
            low = cast(fields, int32)
            running = running_total(cast(low & 511, int16)) + below
            below, value = last_lane(running), cast(_equalized(running, count) - 128, float32)
            weighted = value * cast(low & 511, float32)
            sums, squares = sums + weighted, squares + weighted * value
            first = first + value * cast(low >> 9, float32)
            if len(units) > 1:
                second = second + value * cast(cast(cast(fields, np.int64) >> 32, int32) - (low >> 31), float32)
        offset = float64(total(sums))
        out[n, 0], out[n, 1] = 128 + offset * (1 / count), total(squares) - offset * offset / count
        out[n, 2] = total(first) * units[0]
        if len(units) > 1:
            out[n, 3] = total(second) * units[1]


@kernel
def _lookup(
    canvas: ndarray, corners: ndarray, ramp: tuple, plane: bool, out: ndarray, equalize: bool, table: ndarray
) -> None:
    (tile, scratch), count = _workspace(), len(ramp) ** 2
    bins, columns = np.zeros(2 * SECOND, int32), np.empty(256, uint8)
    for level in range(256):
        columns[level] = level * table.shape[1] >> 8
    for start in range(0, len(corners), TILE // count):
        _fill(canvas, corners[start : start + TILE // count], ramp, plane, tile, scratch)
        _look_up(tile, ramp, equalize, table, bins, columns, out[start : start + TILE // count])


@helper
def _look_up(
    tile: ndarray, ramp: tuple, equalize: bool, table: ndarray, bins: ndarray, columns: ndarray, out: ndarray
) -> None:
    count = len(ramp) ** 2
    for n in range(len(out)):
        if equalize:
            _tabulate(tile, n * count, count, bins, columns, table.shape[1])
        a = b = c = d = float32(0)
        for i in range(count // 4):
            four = load_word(tile, n * count + 4 * i)
            a += table[uintp(4 * i), columns[uintp(four & 255)]]
            b += table[uintp(4 * i + 1), columns[uintp(four >> 8 & 255)]]
            c += table[uintp(4 * i + 2), columns[uintp(four >> 16 & 255)]]
            d += table[uintp(4 * i + 3), columns[uintp(four >> 24 & 255)]]
        out[n] = (a + b) + (c + d)
