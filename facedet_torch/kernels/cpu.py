"""Numba mirrors of `ops.scan`. Each window stays in the first-level cache."""

import math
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
    sqrt,
    store,
    total,
)
from facedet_torch.kernels.threads import in_chunks
from facedet_torch.ops import scan
from facedet_torch.ops.cascade import BINS, REJECTED, Cascade, corner_offsets
from facedet_torch.ops.filters import CELL, first_block
from facedet_torch.ops.pyramid import FINE, STEPS, SUBPIXELS

CHUNK_PIXELS = 2**19  # of windows, for a thread at a time
TILE = 12_800  # pixels of windows that go through each step together
SLACK = 128  # bytes after a tile, for vectors that overhang it
SECOND = 272  # where a second histogram starts; with two, equal levels seldom wait on each other


def resample(image: Tensor, table: Tensor, spans: Tensor, canvas: Tensor) -> None:
    arrays = image.numpy(), spans.numpy(), canvas.numpy()
    patches = table.numpy()
    in_chunks(lambda part: _resample(patches[part], *arrays), len(patches), 1 if image.numel() > 2**16 else 4)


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


def correlate(canvas: Tensor, corners: Tensor, plane: bool, weights: Tensor) -> Tensor:
    if weights.shape[-1] != STEPS:  # floats hold the sums of only the small window exactly
        return scan.correlate(canvas, corners, plane, weights)
    centred = torch.empty(canvas.numel() + 64)
    torch.sub(canvas.view(-1), torch.tensor(128.0), out=centred[:-64])
    centred[-64:] = 0
    out, starts = np.empty((len(weights) + 2, len(corners)), float32), corners.contiguous().numpy()
    arguments = centred.numpy(), canvas.shape[1], starts, plane, weights.contiguous().numpy(), out
    in_chunks(lambda part: _correlate(*arguments, part.start, part.stop), len(starts), 2**14)
    return torch.from_numpy(out)


def lookup(canvas: Tensor, corners: Tensor, size: int, plane: bool, equalize: bool, table: Tensor) -> Tensor:
    out = torch.empty(len(corners))
    _scan(_lookup, canvas, corners, size, plane, out, equalize, table.contiguous().numpy())
    return out


def direction_distance(windows: Tensor, cells: Tensor, strokes: Tensor, blocks: int, contrast: float) -> Tensor:
    out = np.empty(len(windows), float32)
    pixels = windows.flatten(1).contiguous().numpy()
    columns = torch.nn.functional.pad(strokes.T, (0, 8)).contiguous()  # cells of no weight fill the last vector
    template = (first_block(blocks) + (cells - 1) * CELL).numpy(), columns.numpy()
    in_chunks(lambda part: _directions(pixels[part], *template, blocks, contrast, out[part]), len(out), 256)
    return torch.from_numpy(out)


def cascade(canvas: Tensor, corners: Tensor, side: int, model: Cascade) -> Tensor:
    pixels, starts, out = canvas.numpy(), corners.contiguous().numpy(), np.empty(len(corners), float32)
    tables = np.empty((2, pixels.shape[0] + 1, pixels.shape[1] + 1), np.uint32)
    in_chunks(lambda part: _integral(pixels, part.start == 1, tables[part.start]), 2, 1)
    offsets = corner_offsets(model.rectangles, tables.shape[2]).flatten(1)
    learners = torch.cat([offsets, model.rectangles[..., 4], model.offsets[:, None]], 1).numpy()
    numbers = torch.cat([model.votes, model.scales[:, None], model.floors[:, None]], 1).numpy()
    in_chunks(lambda part: _cascade(tables, starts[part], side, learners, numbers, out[part]), len(out), 2**14)
    return torch.from_numpy(out)


def suppress(boxes: Tensor, overlap: float, limit: int) -> Tensor:
    return torch.from_numpy(suppress_sorted(boxes.contiguous().numpy(), overlap, limit))


def _scan(run: Any, canvas: Tensor, corners: Tensor, size: int, plane: bool, out: Tensor, *more: Any) -> None:
    ramp = tuple(np.arange(1 - size, size, 2, dtype=int32))  # as a tuple, it compiles one kernel a size
    sheet, starts, results = canvas.numpy(), corners.contiguous().numpy(), out.numpy()
    chunk = CHUNK_PIXELS // size**2
    in_chunks(lambda part: run(sheet, starts[part], ramp, plane, results[part], *more), len(starts), chunk)


@kernel
def _resample(table: ndarray, image: ndarray, spans: ndarray, canvas: ndarray) -> None:
    line = np.empty(image.shape[1] + 1, np.uint32)
    running = np.empty(image.shape[1] + 1, np.int64)
    for patch in range(len(table)):
        top, left, height, width, first_row, first_column = table[patch]
        first = spans[first_column, 0] // SUBPIXELS
        count = (spans[first_column + width - 1, 1] - 1) // SUBPIXELS + 1 - first
        for y in range(height):
            start, end = spans[first_row + y, 0], spans[first_row + y, 1]
            line[: count + 1] = 0
            for row in range(start // SUBPIXELS, (end - 1) // SUBPIXELS + 1):
                share = np.uint32(min(end, (row + 1) * SUBPIXELS) - max(start, row * SUBPIXELS))
                source = image[row, first:]
                for x in range(count):
                    line[x] += share * source[x]
            so_far = np.int64(0)
            for x in range(count + 1):
                running[x] = so_far
                so_far += np.int64(line[x]) * SUBPIXELS
            out, across = canvas[top + y, left:], spans[first_column:]
            for x in range(width):
                low, high = across[x, 0] - first * SUBPIXELS, across[x, 1] - first * SUBPIXELS
                before, last = uintp(low // SUBPIXELS), uintp(high // SUBPIXELS)
                inside = running[last] - running[before]
                inside += np.int64(line[last]) * (high % SUBPIXELS) - np.int64(line[before]) * (low % SUBPIXELS)
                area = (end - start) * (high - low)
                out[x] = uint8((2 * inside + area) / (2 * area))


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
def _correlate(
    centred: ndarray, pitch: int, corners: ndarray, plane: bool, weights: ndarray, out: ndarray, n: int, end: int
) -> None:
    """Up to 32 neighbouring windows at a time, one to a lane."""
    size, count = STEPS, STEPS * STEPS
    columns, results = np.empty(3 * 64, float32), np.empty(32 * len(out), float32)
    while n < end:
        at, run = corners[n], 1
        while run < min(32, end - n) and corners[n + run] == at + run:
            run += 1
        for x in range(0, 64, 32):
            sums = squares = rising = splat(float32(0), 32)
            for y in range(size):
                pixels = load(centred, at + y * pitch + x, 32)
                sums, squares, rising = sums + pixels, squares + pixels * pixels, rising + pixels * (2 * y + 1 - size)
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
                across, down = across + load(columns, x, 32) * (2 * x + 1 - size), down + load(columns, 128 + x, 32)
            u, v = cast(across, float64), cast(down, float64)
            spread, sums = spread - (u * u + v * v) * (3 / (count * (count - 1))), sums * 0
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


@kernel
def _integral(canvas: ndarray, squared: bool, out: ndarray) -> None:
    out[0] = 0
    for y in range(len(canvas)):
        pixels, above, row = canvas[y], out[y, 1:], out[y + 1, 1:]
        out[y + 1, 0], running = 0, np.int64(0)
        for x in range(len(pixels)):
            level = np.int64(pixels[x])
            running += level * level if squared else level
            row[x] = above[x] + running


@inlined
def _rectangle(sums: ndarray, at: int, a: int, b: int, c: int, d: int) -> int32:
    return int32(sums[uintp(at + a)] - sums[uintp(at + b)] - sums[uintp(at + c)] + sums[uintp(at + d)])


@kernel
def _cascade(tables: ndarray, corners: ndarray, side: int, learners: ndarray, numbers: ndarray, out: ndarray) -> None:
    """Learner by learner over a shrinking list of survivors, which leaves no branch to mispredict."""
    pitch, count, tile = tables.shape[2], side * side, 1024
    sums, squares = tables[0].ravel(), tables[1].ravel()
    alive, places = np.empty(tile, np.uint32), np.empty(tile, np.int64)
    inverses, scores = np.empty(tile, float32), np.empty(tile, float32)
    for start in range(0, len(corners), tile):
        left = min(tile, len(corners) - start)
        for n in range(left):
            at = corners[start + n] + np.int64(corners[start + n] / (pitch - 1))
            level = np.int64(_rectangle(sums, at, 0, side, side * pitch, side * pitch + side))
            energy = count * _rectangle(squares, at, 0, side, side * pitch, side * pitch + side)
            alive[n], places[n], scores[n] = start + n, at, 0
            inverses[n] = float32(1) / np.sqrt(float32(energy - level * level + count * count))
        for t in range(len(learners)):
            a, b, c, d, e, f, g, h, outer, inner, offset = learners[t]
            votes, scale, floor = numbers[t], numbers[t, BINS], numbers[t, BINS + 1]
            rejected, kept = float32(REJECTED + t / len(learners)), uintp(0)
            for n in range(left):
                at, window, inverse = places[n], alive[n], inverses[n]
                feature = outer * _rectangle(sums, at, a, b, c, d) + inner * _rectangle(sums, at, e, f, g, h)
                index = np.int64(np.floor(float32(feature) * inverse * scale)) + offset
                score = scores[n] + votes[uintp(min(max(index, 0), BINS - 1))]
                out[window] = rejected
                alive[kept], places[kept], inverses[kept], scores[kept] = window, at, inverse, score
                kept += uintp(score >= floor)
            left = int(np.int64(kept))
            if left == 0:
                break
        for n in range(left):
            out[alive[n]] = scores[n]


@kernel
def suppress_sorted(boxes: ndarray, overlap: float, limit: int) -> ndarray:
    limit = min(limit, len(boxes))
    kept, count, pitch = np.empty(limit, np.int64), 0, limit + 16
    sides = np.zeros((4, pitch), float32)
    for n in range(len(boxes)):
        left, top, right, bottom = boxes[n, 0], boxes[n, 1], boxes[n, 2], boxes[n, 3]
        for k in range(0, count, 16):
            x1, y1 = load(sides, k, 16), load(sides, pitch + k, 16)
            x2, y2 = load(sides, 2 * pitch + k, 16), load(sides, 3 * pitch + k, 16)
            width, height = minimum(x2, right) - maximum(x1, left), minimum(y2, bottom) - maximum(y1, top)
            shared = maximum(width, 0) * maximum(height, 0)
            union = (x2 - x1) * (y2 - y1) + (right - left) * (bottom - top) - shared
            if total(maximum(shared / maximum(union, 1e-9) - overlap, 0)) > 0:
                break
        else:
            sides[0, count], sides[1, count], sides[2, count], sides[3, count] = left, top, right, bottom
            kept[count] = n
            count += 1
            if count == limit:
                break
    return kept[:count]
