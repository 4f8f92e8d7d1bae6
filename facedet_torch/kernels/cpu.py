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
    inlined,
    kernel,
    last_lane,
    least,
    load,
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
LOOKUP_TILE = 256  # windows that share one pass over the table


def resample(image: Tensor, table: Tensor, spans: Tensor, canvas: Tensor) -> None:
    arrays = image.numpy(), spans.numpy(), canvas.numpy()
    patches = table.numpy()
    in_chunks(lambda part: _resample(patches[part], *arrays), len(patches), 1 if image.numel() > 2**16 else 4)


def levels(canvas: Tensor, corners: Tensor, size: int, plane: bool, equalize: bool) -> Tensor:
    out = torch.empty(len(corners), size, size, dtype=torch.uint8)
    _scan(_levels, canvas, corners, size, plane, equalize, out.flatten(1))
    return out


def project(canvas: Tensor, corners: Tensor, size: int, plane: bool, equalize: bool, weights: Tensor) -> Tensor:
    out = torch.empty(len(weights) + 2, len(corners))
    _scan(_project, canvas, corners, size, plane, equalize, out.T, weights.flatten(1).contiguous().numpy())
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
    _scan(_lookup, canvas, corners, size, plane, equalize, out, table.contiguous().numpy())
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


def _scan(
    run: Any,
    canvas: Tensor,
    corners: Tensor,
    size: int,
    plane: bool,
    equalize: bool,
    out: Tensor,
    *more: ndarray,
) -> None:
    ramp = tuple(np.arange(1 - size, size, 2, dtype=int32))  # as a tuple, it compiles one kernel a size
    sheet, starts, results = canvas.numpy(), corners.contiguous().numpy(), out.numpy()
    in_chunks(
        lambda part: run(sheet, starts[part], ramp, plane, equalize, results[part], *more),
        len(starts),
        CHUNK_PIXELS // size**2,
    )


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
def _subtract_plane(canvas: ndarray, corner: int, ramp: tuple, window: ndarray, rows: ndarray) -> None:
    size, pitch, u = len(ramp), canvas.shape[1], from_tuple(ramp)
    count = size * size
    divisor = count * (count - 1)
    columns, rising = splat(int16(0), padded(u)), splat(int32(0), padded(u))
    for y in range(size):
        columns = columns + cast(padded(load(canvas, corner + y * pitch, u)), int16)
        rising = rising + cast(columns, int32)
    level = total(cast(columns, int32))
    across, down = total(cast(columns, int32) * padded(u)), (size + 1) * level - 2 * total(rising)
    # A pixel gains both quotients and a carry. Remainders are compared in halves, to stay in 16 bits.
    whole, part = _divide(128 * divisor, -3 * down, u, divisor)
    part = divisor - 1 - part
    store(rows, 0, cast(whole, int16))
    store(rows, 64, cast(part >> 15, int16))
    store(rows, 128, cast(part & 32767, int16))
    whole, part = _divide(divisor // 2 - (count - 1) * level, -3 * across, u, divisor)
    whole, high, low = (
        cast(padded(whole), int16),
        cast(padded(part >> 15), int16),
        cast(padded(part & 32767), int16),
    )
    for y in range(size):
        carry = high + (low > rows[128 + y]) > rows[64 + y]
        flat = cast(padded(load(canvas, corner + y * pitch, u)), int16) + whole + rows[y] + carry
        store(window, y * size, cast(minimum(maximum(flat, 0), 255), uint8))  # the next row covers the padding


@inlined
def _equalize(window: ndarray, count: int, counts: ndarray, table: ndarray) -> None:
    low = high = load(window, count - 32, 32)
    for i in range(0, count - 32, 32):
        low, high = minimum(low, load(window, i, 32)), maximum(high, load(window, i, 32))
    used = range(least(low) // 16 * 16, greatest(high) + 1, 16)
    for i in range(count // 8):  # two histograms, so that equal levels seldom wait on each other
        for lane in range(8):
            counts[uintp(272 * (lane % 2)) + window[uintp(8 * i + lane)]] += 1
    below = int16(0)
    for level in used:
        sums = cast(load(counts, level, 16) + load(counts, 272 + level, 16), int16)
        store(counts, level, splat(int32(0), 16))
        store(counts, 272 + level, splat(int32(0), 16))
        sums = running_total(sums) + below
        below = last_lane(sums)
        # The extra half keeps float rounding away from whole numbers.
        store(table, level, cast(cast(sums, float32) * (255 / count) + (count + 1) / (2 * count), uint8))
    for i in range(0, count, 128):
        levels, mapped = load(window, i, 128), splat(uint8(0), 128)
        for level in used:
            mapped = mapped + pick(load(table, level, 16), levels - level)
        store(window, i, mapped)


@inlined
def _preprocess(
    canvas: ndarray, corner: int, ramp: tuple, plane: bool, equalize: bool, window: ndarray, scratch: tuple
) -> None:
    size = len(ramp)
    rows, counts, table = scratch
    if plane:
        _subtract_plane(canvas, corner, ramp, window, rows)
    else:
        for y in range(size):
            store(window, y * size, load(canvas, corner + y * canvas.shape[1], from_tuple(ramp)))
    if equalize:
        _equalize(window, size * size, counts, table)


@kernel
def _levels(canvas: ndarray, corners: ndarray, ramp: tuple, plane: bool, equalize: bool, out: ndarray) -> None:
    count = len(ramp) ** 2
    window = np.zeros(count + 128, uint8)
    scratch = np.empty(192, int16), np.zeros(2 * 272, int32), np.empty(256, uint8)
    for n in range(len(corners)):
        _preprocess(canvas, corners[n], ramp, plane, equalize, window, scratch)
        for i in range(0, count, 80):
            store(out, n * count + i, load(window, i, 80))


@kernel
def _project(
    canvas: ndarray,
    corners: ndarray,
    ramp: tuple,
    plane: bool,
    equalize: bool,
    out: ndarray,
    weights: ndarray,
) -> None:
    count = len(ramp) ** 2
    tile, centred = np.empty((32, count), uint8), np.empty(count, float32)
    for n in range(len(corners)):
        if n % 32 == 0:
            _levels(canvas, corners[n : n + 32], ramp, plane, equalize, tile)
        sums = squares = splat(float32(0), 16)  # small enough to be exact
        for i in range(0, count, 16):
            pixels = cast(cast(load(tile, n % 32 * count + i, 16), int32) - 128, float32)
            sums, squares = sums + pixels, squares + pixels * pixels
            store(centred, i, pixels)
        offset = float64(total(sums))
        out[n, 0], out[n, 1] = 128 + offset / count, total(cast(squares, int32)) - offset * offset / count
        for k in range(len(weights)):
            dot = load(centred, 0, 16) * load(weights, k * count, 16)
            rest = splat(float32(0), 32)
            for i in range(16, count, 32):  # both 400 and 3600 are 16 more than a multiple of 32
                rest = rest + load(centred, i, 32) * load(weights, k * count + i, 32)
            out[n, 2 + k] = total(dot) + total(rest)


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
    canvas: ndarray, corners: ndarray, ramp: tuple, plane: bool, equalize: bool, out: ndarray, table: ndarray
) -> None:
    count = len(ramp) ** 2
    tile = np.empty((LOOKUP_TILE, count), uint8)
    for start in range(0, len(corners), LOOKUP_TILE):
        scores = out[start : start + LOOKUP_TILE]
        _levels(canvas, corners[start : start + LOOKUP_TILE], ramp, plane, equalize, tile)
        scores[:] = 0
        for first in range(0, count, 16):  # sixteen rows of the table fit the first-level cache
            rows = table[first:].ravel()
            for n in range(len(scores)):
                even = odd = float32(0)
                for i in range(0, 16, 2):
                    even += rows[uintp(256 * i) + tile[n, uintp(first + i)]]
                    odd += rows[uintp(256 * i + 256) + tile[n, uintp(first + i + 1)]]
                scores[n] += even + odd


@kernel
def _directions(
    windows: ndarray, corners: ndarray, template: ndarray, blocks: int, contrast: float, out: ndarray
) -> None:
    size, count = FINE, len(corners)
    # Running sums down the columns of gx² + gy², gx² - gy² and gx·gy, in rows of 64.
    sums = np.zeros((size + 1, 3, 64), float32)
    cells = np.zeros((3, count + 8), float32)
    near = splat(float32(blocks), 8) - cast(from_tuple((0, 1, 2, 3, 4, 5, 6, 7)), float32)
    near = minimum(maximum(near, 0), 1)  # a mask of the neighbourhood's columns
    window = np.zeros(size * size + 64, float32)
    for n in range(len(windows)):
        for i in range(0, size * size, 16):
            store(window, i, cast(load(windows, n * size * size + i, 16), float32))
        for x in range(0, 64, 16):
            energy = difference = cross = splat(float32(0), 16)
            for y in range(size - 1):
                at = y * size + x
                falling = load(window, at + size + 1, 16) - load(window, at, 16)
                rising = load(window, at + 1, 16) - load(window, at + size, 16)
                falling_squared, rising_squared = falling * falling, rising * rising
                energy = energy + (falling_squared + rising_squared)  # 2(gx² + gy²)
                difference = difference + falling * rising  # gx² - gy²
                cross = cross + (falling_squared - rising_squared)  # 4·gx·gy
                store(sums, (y + 1) * 192 + x, energy)
                store(sums, (y + 1) * 192 + 64 + x, difference)
                store(sums, (y + 1) * 192 + 128 + x, cross)
        for cell in range(count):
            for part in range(3):
                at = corners[cell, 0] * 192 + part * 64 + corners[cell, 1]
                columns = load(sums, at + blocks * 192, 8) - load(sums, at, 8)
                cells[part, cell] = total(columns * near)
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
