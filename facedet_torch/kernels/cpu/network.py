"""Numba mirror of `ops.network`: the whole network in one call, with no set-up for a new image size.

The inner maps lie in one arena. A layer's tasks are split into a band for each thread, so that a thread reads what it
wrote. One that has finished its band helps with the others, and then waits until the layer is whole.
"""

import math
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy import float32, int16, ndarray, uint8
from torch import Tensor

from facedet_torch.kernels.compiling import kernel
from facedet_torch.kernels.cpu.boxes import suppress_sorted
from facedet_torch.kernels.cpu.convolutions import (
    CHANNELS,
    COARSER,
    KERNEL,
    LANES,
    MARGIN,
    PIXELS,
    PLACE,
    SOURCE,
    STEP,
    STRIDE,
    TILES,
    direct_task,
    packed,
    place_of,
    stem_task,
    task_scratch,
    winograd_task,
)
from facedet_torch.kernels.simd import cast, fetch_add, load, peek, store
from facedet_torch.kernels.threads import together
from facedet_torch.ops.network import (
    BOX_UNIT,
    CONTRAST,
    OUTPUTS,
    OVERLAP,
    OWN_VOTE,
    PATCH,
    STRIDES,
    VOTER,
    Layer,
    View,
    last_readers,
    map_shapes,
)

KEPT_ARENA = 2**25  # floats that a thread keeps between calls
CELL = STRIDES[-1]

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
        matrix = packed(weight, wiring.kernel == 3 and wiring.step == 1)
        coarser = -1 if wiring.coarser is None else wiring.coarser
        shape = wiring.source, weight.shape[1], wiring.channels, wiring.kernel, wiring.step
        table[n] = *shape, coarser, wiring.relu, stride, place, start, start + len(matrix)
        parts += [matrix, bias]
        start += len(matrix) + len(bias)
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
    arena = _arena(2 * MARGIN + plan.floats_a_cell * math.ceil(height / CELL) * math.ceil(width / CELL))
    out = np.empty((count, cells, OUTPUTS), float32)
    threads = min(torch.get_num_threads(), 1 + height * width // 2**14)
    for image, predictions in zip(pixels.numpy(), out, strict=True):
        planes, interleaved = _as_planes(image)
        counters = np.zeros((len(plan.table), threads + 1, 16), np.int64)  # each has its own cache lines
        stem = plan.stems[len(planes), interleaved]
        arguments = plan.table, plan.weights, stem, planes, interleaved, arena, predictions, counters

        def work(arguments: tuple = arguments) -> None:
            while not _run(*arguments):
                time.sleep(0)  # the thread that we wait for may need this core

        together(work, threads)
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


def select(rows: Tensor, height: int, width: int, threshold: float, limit: int, images: int) -> list[Tensor]:
    faces = rows.numpy()
    _clip(faces, height, width)
    faces = faces[np.argsort(-faces[:, 1], kind="stable")]
    selected = []
    for image in range(images):
        own = faces[faces[:, 0] == image]
        kept = own[suppress_sorted(own[: np.count_nonzero(own[:, 1] > threshold), 2:6].copy(), OVERLAP, limit)]
        _vote(kept, own)
        selected.append(torch.from_numpy(kept))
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


@kernel
def _run(
    table: ndarray,
    weights: ndarray,
    stem: ndarray,
    planes: ndarray,
    interleaved: int,
    arena: ndarray,
    predictions: ndarray,
    counters: ndarray,
) -> bool:
    """False if another thread kept this one waiting long; call again to go on."""
    height, width = planes.shape[1], planes.shape[2] // interleaved
    shapes = np.empty((len(table), 3), np.int64)  # each map's place, rows and columns
    cells, output, widest = -(-height // CELL) * -(-width // CELL), place_of(predictions, arena), 0
    for n in range(len(table)):
        rows, columns = -(-height // table[n, STRIDE]), -(-width // table[n, STRIDE])
        shapes[n, 0], shapes[n, 1], shapes[n, 2] = 2 * MARGIN + cells * table[n, PLACE], rows, columns
        widest = max(widest, table[n, CHANNELS])
        if n >= len(table) - len(STRIDES):
            shapes[n, 0] = output
            output += rows * columns * OUTPUTS
    scratch = task_scratch(widest)
    offsets = np.empty(10 * PIXELS, np.int64)
    bands, seat = counters.shape[1] - 1, fetch_add(counters[0, -1], 8, 1)
    for n in range(len(table)):
        layer, own, done = table[n], shapes[n], counters[n, -1]
        source, is_winograd = shapes[layer[SOURCE]], layer[KERNEL] == 3 and layer[STEP] == 1
        tiles = ((own[1] + 3) // 4) * ((own[2] + 3) // 4)
        tasks = own[1] if n == 0 else -(-tiles // TILES) if is_winograd else -(-own[1] * own[2] // PIXELS)
        finished = 0
        for turn in range(bands):
            band = (seat + turn) % bands
            first, end = band * tasks // bands, (band + 1) * tasks // bands
            while True:
                task = first + fetch_add(counters[n, band], 0, 1)
                if task >= end:
                    break
                if n == 0:
                    stem_task(layer, task, weights, stem, planes, interleaved, arena, own, scratch)
                elif is_winograd:
                    winograd_task(layer, task, weights, arena, own, source, shapes[layer[COARSER]], scratch, offsets)
                else:
                    direct_task(layer, task, weights, arena, own, source, offsets)
                finished += 1
        fetch_add(done, 0, finished)
        spins = 0
        while peek(done, 0) < tasks:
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


@kernel
def _vote(faces: ndarray, best_first: ndarray) -> None:
    for n in range(len(faces)):
        own, (left, top, right, bottom) = load(faces, n * OUTPUTS, OUTPUTS), faces[n, 2:6]
        pull, weights = own * 0, OWN_VOTE
        for k in range(len(best_first)):
            if best_first[k, 1] <= VOTER:
                break
            x1, y1, x2, y2 = best_first[k, 2], best_first[k, 3], best_first[k, 4], best_first[k, 5]
            shared = max(min(x2, right) - max(x1, left), 0) * max(min(y2, bottom) - max(y1, top), 0)
            union = (x2 - x1) * (y2 - y1) + (right - left) * (bottom - top) - shared
            if shared > OVERLAP * union:
                weight = (best_first[k, 1] - VOTER) * (shared / union - OVERLAP)
                pull, weights = pull + (load(best_first, k * OUTPUTS, OUTPUTS) - own) * weight, weights + weight
        score = faces[n, 1]
        store(faces, n * OUTPUTS, own + pull / weights)
        faces[n, 1] = score
