"""Numba mirror of `ops.network`: the whole network in one call, with no set-up for a new image size.

Maps are (H, W, C) float32 in one arena. 3×3 convolutions of step 1 use Winograd's F(4×4, 3×3), which
needs a quarter of the multiplications (Lavin and Gray, 2016). Threads claim tasks from a counter for
each layer, and wait there until the layer is whole.
"""

import math
import threading
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import float32, int16, ndarray, uint8, uintp
from torch import Tensor

from facedet_torch.kernels.cpu.boxes import suppress_sorted
from facedet_torch.kernels.simd import cast, fetch_add, helper, inlined, kernel, load, maximum, peek, splat, store
from facedet_torch.kernels.threads import together
from facedet_torch.ops.network import (
    BOX_UNIT,
    CONTRAST,
    GREY,
    OUTPUTS,
    PATCH,
    STRIDES,
    Layer,
    View,
    last_readers,
    map_shapes,
)

LANES = 16  # output channels at a time; times six positions, their sums fill the registers
TILES = 12  # Winograd tiles in a task
PIXELS = 96  # of a direct convolution in a task
MARGIN = 512  # floats at the arena's start that stay zero, and as many after them that take stray writes
KEPT_ARENA = 2**25  # floats that a thread keeps between calls
CELL = STRIDES[-1]
WINOGRAD = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]).double() / 24
SOURCE, INPUTS, CHANNELS, KERNEL, STEP, COARSER, RELU, STRIDE, PLACE, WEIGHTS, BIAS = range(11)

_local = threading.local()


class Plan(NamedTuple):
    table: ndarray  # a row for each layer
    weights: ndarray
    stems: dict[tuple[int, int], ndarray]  # the first layer's weights, by planes and interleaved channels
    floats_a_cell: int


def prepare(layers: Sequence[Layer]) -> Plan:
    """Reorder the weights, and give each map a place in the arena that is free while it is needed."""
    table, parts, start = np.zeros((len(layers), 11), np.int64), [], 0
    last_use = last_readers(layers)
    taken: list[tuple[int, int, int]] = []  # start, end, and the last layer to read it
    for n, (wiring, weight, bias) in enumerate(layers):
        stride = wiring.step * (table[wiring.source, STRIDE] if n else 1)
        place, size = 0, (CELL // stride) ** 2 * wiring.channels
        for first, end, _ in sorted(span for span in taken if span[2] >= n):
            place = end if place + size > first else place
        taken.append((place, place + size, last_use.get(n, n)))
        if wiring.kernel == 3 and wiring.step == 1:
            spectrum = WINOGRAD @ weight.double() @ WINOGRAD.T
            packed = spectrum.unflatten(0, (-1, LANES)).permute(3, 4, 0, 2, 1)
        else:
            packed = weight.unflatten(0, (-1, LANES)).permute(0, 3, 4, 2, 1)
        coarser = -1 if wiring.coarser is None else wiring.coarser
        shape = wiring.source, weight.shape[1], wiring.channels, wiring.kernel, wiring.step
        table[n] = *shape, coarser, wiring.relu, stride, place, start, start + packed.numel()
        parts += [packed.float().flatten(), bias]
        start += packed.numel() + len(bias)
    stem = layers[0].weight.unflatten(0, (-1, LANES)) / CONTRAST
    stems = {
        (3, 1): stem.permute(0, 2, 3, 4, 1),
        (1, 3): stem.permute(0, 3, 4, 2, 1),
        (1, 1): stem.sum(2).permute(0, 2, 3, 1),
    }
    return Plan(
        table, torch.cat(parts).numpy(), {k: w.flatten().numpy() for k, w in stems.items()}, max(t[1] for t in taken)
    )


def predict(plan: Plan, pixels: Tensor) -> Tensor:
    count, _, height, width = pixels.shape
    cells = sum(rows * columns for rows, columns in map_shapes(height, width))
    maps = 2 * MARGIN + cells * OUTPUTS
    arena = _arena(maps + plan.floats_a_cell * math.ceil(height / CELL) * math.ceil(width / CELL))
    out = np.empty((count, cells, OUTPUTS), float32)
    for image, predictions in zip(pixels.numpy(), out, strict=True):
        planes, interleaved = _as_planes(image)
        counters = np.zeros((len(plan.table), 32), np.int64)
        stem = plan.stems[len(planes), interleaved]
        arguments = plan.table, plan.weights, stem, planes, interleaved, arena, maps, counters

        def work(arguments: tuple = arguments) -> None:
            while not _run(*arguments):
                time.sleep(0)  # the thread that we wait for may need this core

        together(work, 1 + height * width // 2**14)
        predictions.ravel()[:] = arena[2 * MARGIN : maps]
    return torch.from_numpy(out)


def shrink(pixels: Tensor) -> Tensor:
    count, channels, height, width = pixels.shape
    images = [_as_planes(image) for image in pixels.numpy()]
    interleaved = images[0][1]
    out = np.empty((count, channels // interleaved, height // PATCH, width // PATCH * interleaved), uint8)
    for (planes, _), smaller in zip(images, out, strict=True):
        _shrink(planes, interleaved, smaller)
    return torch.from_numpy(
        out if interleaved == 1 else out.reshape(count, height // PATCH, -1, 3).transpose(0, 3, 1, 2)
    )


def candidates(predictions: Tensor, height: int, width: int, view: View) -> Tensor:
    limits = np.array([view.logit, *view.core, *view.sizes, *view.origin, view.scale], float32)
    return torch.from_numpy(_candidates(predictions.numpy(), height, width, limits))


def select(rows: Tensor, height: int, width: int, overlap: float, limit: int, images: int) -> list[Tensor]:
    faces = rows.numpy()
    _clip(faces, height, width)
    faces = faces[np.argsort(-faces[:, 1], kind="stable")]
    selected = []
    for image in range(images):
        own = faces[faces[:, 0] == image]
        selected.append(torch.from_numpy(own[suppress_sorted(own[:, 2:6].copy(), overlap, limit)]))
    return selected


def _as_planes(image: ndarray) -> tuple[ndarray, int]:
    """A (C, H, W) view as contiguous (planes, H, W · interleaved), without a copy in either usual layout."""
    if len(image) == 3 and image.strides[0] == 1:
        return np.ascontiguousarray(image.transpose(1, 2, 0)).reshape(1, image.shape[1], -1), 3
    return np.ascontiguousarray(image), 1


def _arena(floats: int) -> ndarray:
    """Fresh pages cost as much as a quarter of the network, so a thread reuses its arena."""
    arena = getattr(_local, "arena", None)
    if arena is None or len(arena) < floats:
        arena = np.zeros(floats + LANES, float32)
        arena = arena[-arena.ctypes.data // 4 % LANES :]
        if floats <= KEPT_ARENA:
            _local.arena = arena
    return arena


@inlined
def _multiply(sums: tuple, values: ndarray, at: tuple, weights: ndarray, first: int, depth: int) -> tuple:
    """Add the product of six rows of `depth` values and a (depth, LANES) matrix."""
    s0, s1, s2, s3, s4, s5 = sums
    v0, v1, v2, v3, v4, v5 = (uintp(at[0]), uintp(at[1]), uintp(at[2]), uintp(at[3]), uintp(at[4]), uintp(at[5]))
    for k in range(depth):
        row, i = load(weights, first + k * LANES, LANES), uintp(k)
        s0, s1, s2 = s0 + row * values[v0 + i], s1 + row * values[v1 + i], s2 + row * values[v2 + i]
        s3, s4, s5 = s3 + row * values[v3 + i], s4 + row * values[v4 + i], s5 + row * values[v5 + i]
    return s0, s1, s2, s3, s4, s5


@inlined
def _six(first: int, step: int) -> tuple:
    return first, first + step, first + 2 * step, first + 3 * step, first + 4 * step, first + 5 * step


@inlined
def _all(vector: Any) -> tuple:
    return vector, vector, vector, vector, vector, vector


@inlined
def _store_rows(array: ndarray, at: tuple, rows: tuple, floor: float) -> None:
    store(array, at[0], maximum(rows[0], floor))
    store(array, at[1], maximum(rows[1], floor))
    store(array, at[2], maximum(rows[2], floor))
    store(array, at[3], maximum(rows[3], floor))
    store(array, at[4], maximum(rows[4], floor))
    store(array, at[5], maximum(rows[5], floor))


@inlined
def _offsets(offsets: ndarray, first: int, shift: int) -> tuple:
    o = offsets[first:]
    return o[0] + shift, o[1] + shift, o[2] + shift, o[3] + shift, o[4] + shift, o[5] + shift


@helper
def _stem(
    layer: ndarray,
    y: int,
    weights: ndarray,
    stem: ndarray,
    planes: ndarray,
    interleaved: int,
    arena: ndarray,
    own: ndarray,
    scratch: ndarray,
) -> None:
    """One row of patches."""
    place, _, columns = own[0], own[1], own[2]
    run, channels, taps = PATCH * interleaved, layer[CHANNELS], len(planes) * PATCH
    pitch = 48 * run + LANES  # a few columns at a time stay in the first-level cache
    for start in range(0, columns, 48):
        length = min(48 * run, planes.shape[2] - start * run)
        for tap in range(taps):
            row, done = y * PATCH + tap % PATCH, 0
            if row < planes.shape[1]:
                at = (tap // PATCH * planes.shape[1] + row) * planes.shape[2] + start * run
                for i in range(0, length - LANES + 1, LANES):
                    store(scratch, tap * pitch + i, cast(load(planes, at + i, LANES), float32) - GREY)
                for i in range(length // LANES * LANES, length):
                    scratch[tap * pitch + i] = float32(planes[tap // PATCH, row, start * run + i]) - GREY
                done = length
            for i in range(done, 48 * run):
                scratch[tap * pitch + i] = 0
        for x in range(start, min(start + 48, columns), 6):
            for k in range(0, channels, LANES):
                sums = _all(load(weights, layer[BIAS] + k, LANES))
                for tap in range(taps):
                    sums = _multiply(
                        sums,
                        scratch,
                        _six(tap * pitch + (x - start) * run, run),
                        stem,
                        (k * taps + tap * LANES) * run,
                        run,
                    )
                at, left = place + (y * columns + x) * channels + k, columns - x
                o = _six(at, channels)
                inside = (
                    at,
                    o[1] if left > 1 else MARGIN,
                    o[2] if left > 2 else MARGIN,
                    o[3] if left > 3 else MARGIN,
                    o[4] if left > 4 else MARGIN,
                    o[5] if left > 5 else MARGIN,
                )
                _store_rows(arena, inside, sums, 0)


@helper
def _direct(
    layer: ndarray, task: int, weights: ndarray, arena: ndarray, own: ndarray, source: ndarray, offsets: ndarray
) -> None:
    """PIXELS output pixels. Taps outside the map read the arena's zeros."""
    inputs, channels, side, step = layer[INPUTS], layer[CHANNELS], layer[KERNEL], layer[STEP]
    taps, first, padding = side * side, task * PIXELS, (side - 1) // 2
    count = min(PIXELS, own[1] * own[2] - first)
    y, x = divmod(first, own[2])
    for n in range((count + 5) // 6 * 6):
        for i in range(side):
            for j in range(side):
                row, column = y * step + i - padding, x * step + j - padding
                inside = (row >= 0) & (row < source[1]) & (column >= 0) & (column < source[2])
                offsets[uintp((i * side + j) * PIXELS + n)] = (
                    source[0] + (row * source[2] + column) * inputs if inside else 0
                )
        offsets[taps * PIXELS + n] = own[0] + (first + n) * channels if n < count else MARGIN
        y, x = (y, x + 1) if x + 1 < own[2] else (y + 1, 0)
    floor = float32(0 if layer[RELU] else -np.inf)
    for k in range(0, channels, LANES):
        for n in range(0, count, 6):
            sums = _all(load(weights, layer[BIAS] + k, LANES))
            for tap in range(taps):
                matrix = layer[WEIGHTS] + (k * taps + tap * LANES) * inputs
                sums = _multiply(sums, arena, _offsets(offsets, tap * PIXELS + n, 0), weights, matrix, inputs)
            _store_rows(arena, _offsets(offsets, taps * PIXELS + n, k), sums, floor)


@inlined
def _load_rows(array: ndarray, at: tuple) -> tuple:
    return (
        load(array, at[0], 8),
        load(array, at[1], 8),
        load(array, at[2], 8),
        load(array, at[3], 8),
        load(array, at[4], 8),
        load(array, at[5], 8),
    )


@inlined
def _spread(source: ndarray, at: tuple, target: ndarray, first: int, step: int) -> None:
    """Winograd's input transform along one axis."""
    d0, d1, d2, d3, d4, d5 = _load_rows(source, at)
    even, odd, near, far = d4 - d2 * 4, d3 - d1 * 4, d4 - d2, d3 - d1
    store(target, first, d0 * 4 + (d4 - d2 * 5))
    store(target, first + step, even + odd)
    store(target, first + 2 * step, even - odd)
    store(target, first + 3 * step, near + far * 2)
    store(target, first + 4 * step, near - far * 2)
    store(target, first + 5 * step, d1 * 4 + (d5 - d3 * 5))


@inlined
def _gather(source: ndarray, at: tuple) -> tuple:
    """Winograd's output transform along one axis."""
    m0, m1, m2, m3, m4, m5 = _load_rows(source, at)
    plus, minus, wide_plus, wide_minus = m1 + m2, m1 - m2, m3 + m4, m3 - m4
    return m0 + plus + wide_plus, minus + wide_minus * 2, plus + wide_plus * 4, minus + m5 + wide_minus * 8


@helper
def _winograd(
    layer: ndarray,
    task: int,
    weights: ndarray,
    arena: ndarray,
    own: ndarray,
    source: ndarray,
    coarser: ndarray,
    scratch: ndarray,
    offsets: ndarray,
) -> None:
    """TILES tiles of 4×4 output pixels."""
    inputs, channels, rows, columns = layer[INPUTS], layer[CHANNELS], own[1], own[2]
    across = (columns + 3) // 4
    count = min(TILES, (rows + 3) // 4 * across - task * TILES)
    # The extra LANES keep the 36 slices from sharing cache sets.
    in_pitch, out_pitch = TILES * inputs + LANES, TILES * channels + LANES
    spectra, products = 48 * 6, 48 * 6 + 36 * in_pitch
    for n in range(count):
        top, left = divmod(task * TILES + n, across)
        for j in range(6):
            for i in range(6):
                y, x = 4 * top + i - 1, 4 * left + j - 1
                inside = (y >= 0) & (y < rows) & (x >= 0) & (x < columns)
                offsets[6 * j + i] = source[0] + (y * columns + x) * inputs if inside else 0
        for c in range(0, inputs, 8):
            for j in range(6):
                _spread(arena, _offsets(offsets, 6 * j, c), scratch, 8 * j, 48)
            for i in range(6):
                _spread(scratch, _six(48 * i, 8), scratch, spectra + 6 * i * in_pitch + n * inputs + c, in_pitch)
    for point in range(36):
        for k in range(0, channels, LANES):
            matrix = layer[WEIGHTS] + (point * channels + k) * inputs
            for n in range(0, count, 6):
                sums = _multiply(
                    _all(splat(float32(0), LANES)),
                    scratch,
                    _six(spectra + point * in_pitch + n * inputs, inputs),
                    weights,
                    matrix,
                    inputs,
                )
                at = products + point * out_pitch + n * channels + k
                store(scratch, at, sums[0])
                store(scratch, at + channels, sums[1])
                store(scratch, at + 2 * channels, sums[2])
                store(scratch, at + 3 * channels, sums[3])
                store(scratch, at + 4 * channels, sums[4])
                store(scratch, at + 5 * channels, sums[5])
    floor, bias_at, place, merges = (float32(0 if layer[RELU] else -np.inf), layer[BIAS], own[0], layer[COARSER] >= 0)
    for n in range(count):
        top, left = divmod(task * TILES + n, across)
        for i in range(4):
            for j in range(4):
                y, x = 4 * top + i, 4 * left + j
                inside = (y < rows) & (x < columns)
                offsets[4 * i + j] = place + (y * columns + x) * channels if inside else MARGIN
                offsets[16 + 4 * i + j] = (
                    coarser[0] + (y // 2 * coarser[2] + x // 2) * channels if inside & merges else 0
                )
        for c in range(0, channels, 8):
            for j in range(6):
                a, b, d, e = _gather(scratch, _six(products + j * out_pitch + n * channels + c, 6 * out_pitch))
                store(scratch, 8 * j, a)
                store(scratch, 48 + 8 * j, b)
                store(scratch, 96 + 8 * j, d)
                store(scratch, 144 + 8 * j, e)
            bias = load(weights, bias_at + c, 8)
            for i in range(4):
                a, b, d, e = _gather(scratch, _six(48 * i, 8))
                first, second = (
                    bias + load(arena, offsets[16 + 4 * i] + c, 8),
                    bias + load(arena, offsets[18 + 4 * i] + c, 8),
                )
                store(arena, offsets[4 * i] + c, maximum(a + first, floor))
                store(arena, offsets[4 * i + 1] + c, maximum(b + first, floor))
                store(arena, offsets[4 * i + 2] + c, maximum(d + second, floor))
                store(arena, offsets[4 * i + 3] + c, maximum(e + second, floor))


@kernel
def _run(
    table: ndarray,
    weights: ndarray,
    stem: ndarray,
    planes: ndarray,
    interleaved: int,
    arena: ndarray,
    maps: int,
    counters: ndarray,
) -> bool:
    """False if another thread kept this one waiting long; call again to go on."""
    height, width = planes.shape[1], planes.shape[2] // interleaved
    shapes = np.empty((len(table), 3), np.int64)  # each map's place, rows and columns
    cells, output, widest = -(-height // CELL) * -(-width // CELL), 2 * MARGIN, 0
    for n in range(len(table)):
        rows, columns = -(-height // table[n, STRIDE]), -(-width // table[n, STRIDE])
        shapes[n, 0], shapes[n, 1], shapes[n, 2] = maps + cells * table[n, PLACE], rows, columns
        widest = max(widest, table[n, CHANNELS])
        if n >= len(table) - len(STRIDES):
            shapes[n, 0] = output
            output += rows * columns * OUTPUTS
    scratch = np.empty(512 + 72 * (TILES * widest + LANES), float32)
    scratch = scratch[-np.int64(scratch.ctypes.data) // 4 % LANES :]
    offsets = np.empty(10 * PIXELS, np.int64)
    for n in range(len(table)):
        layer, own, progress = table[n], shapes[n], counters[n]
        source, is_winograd = shapes[layer[SOURCE]], layer[KERNEL] == 3 and layer[STEP] == 1
        tiles = ((own[1] + 3) // 4) * ((own[2] + 3) // 4)
        tasks = own[1] if n == 0 else -(-tiles // TILES) if is_winograd else -(-own[1] * own[2] // PIXELS)
        # Neighbouring tasks share rows, so a thread claims several at a time.
        batch = min(1 + tasks // 24, 16)
        while True:
            first = fetch_add(progress, 0, batch)
            if first >= tasks:
                break
            for task in range(first, min(first + batch, tasks)):
                if n == 0:
                    _stem(layer, task, weights, stem, planes, interleaved, arena, own, scratch)
                elif is_winograd:
                    _winograd(layer, task, weights, arena, own, source, shapes[layer[COARSER]], scratch, offsets)
                else:
                    _direct(layer, task, weights, arena, own, source, offsets)
            fetch_add(progress, 16, batch)
        spins = 0
        while peek(progress, 16) < -(-tasks // batch) * batch:
            spins += 1
            if spins > 2_000_000:
                return False
    return True


@kernel
def _shrink(planes: ndarray, interleaved: int, out: ndarray) -> None:
    width, length = planes.shape[2], out.shape[2] * PATCH
    line = np.empty(length, int16)
    for plane in range(len(out)):
        for y in range(out.shape[1]):
            a, b = planes[plane, PATCH * y], planes[plane, PATCH * y + 1]
            c, d = planes[plane, PATCH * y + 2], planes[plane, PATCH * y + 3]
            for i in range(min(length, width)):
                line[i] = int16(a[i]) + int16(b[i]) + int16(c[i]) + int16(d[i])
            row = out[plane, y]
            if interleaved == 1:
                for x in range(len(row)):
                    row[x] = (line[4 * x] + line[4 * x + 1] + line[4 * x + 2] + line[4 * x + 3] + 8) >> 4
            else:
                for x in range(len(row) // 3):
                    sums = (
                        load(line, 12 * x, 3)
                        + load(line, 12 * x + 3, 3)
                        + load(line, 12 * x + 6, 3)
                        + load(line, 12 * x + 9, 3)
                    )
                    store(row, 3 * x, cast((sums + 8) >> 4, uint8))


@kernel
def _candidates(predictions: ndarray, height: int, width: int, limits: ndarray) -> ndarray:
    logit, left, top, right, bottom, smallest, largest, origin_x, origin_y, scale = limits
    passed = 0
    for image in range(len(predictions)):
        for cell in range(predictions.shape[1]):
            passed += predictions[image, cell, 0] > logit
    rows, count = np.empty((passed, OUTPUTS), float32), 0
    for image in range(len(predictions)):
        start = 0
        for stride in STRIDES:
            columns = -(-width // stride)
            cells = -(-height // stride) * columns
            for cell in range(cells):
                if not predictions[image, start + cell, 0] > logit:
                    continue
                p, row = predictions[image, start + cell], rows[count]
                x, y = (cell % columns + 0.5) * stride, (cell // columns + 0.5) * stride
                wide, tall = (math.exp(min(p[3], 4)) * stride * BOX_UNIT, math.exp(min(p[4], 4)) * stride * BOX_UNIT)
                if not (left <= x < right and top <= y < bottom and smallest <= max(wide, tall) <= largest):
                    continue
                row[0], row[1] = image, 1 / (1 + math.exp(-p[0]))
                for axis, place, side in ((0, x + origin_x, wide), (1, y + origin_y, tall)):
                    row[2 + axis] = (place + p[1 + axis] * stride - side / 2) * scale
                    row[4 + axis] = (place + p[1 + axis] * stride + side / 2) * scale
                    for point in range(5):
                        row[6 + 2 * point + axis] = (place + p[5 + 2 * point + axis] * stride) * scale
                count += 1
            start += cells
    return rows[:count]


@kernel
def _clip(rows: ndarray, height: int, width: int) -> None:
    """A box that is left with no area belongs to no image."""
    for row in rows:
        for i in range(2, 6):
            row[i] = min(max(row[i], 0), height if i % 2 else width)
        if not (row[4] > row[2] and row[5] > row[3]):
            row[0] = -1
