"""The whole network in one call, with no set-up for a new image size.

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
from numpy import float32, ndarray
from torch import Tensor

from facedet_torch.fcn.cpu.convolutions import (
    LANES,
    LAYER,
    MAP,
    MARGIN,
    NO_LAYER,
    PIXELS,
    TILES,
    direct_task,
    packed,
    place_of,
    stem_task,
    task_scratch,
    winograd_task,
)
from facedet_torch.fcn.layers import CELL, CONTRAST, OUTPUTS, Grid, Layer, last_readers, map_strides, output_strides
from facedet_torch.images.pixels import as_planes
from facedet_torch.jit.compiling import kernel
from facedet_torch.jit.simd import fetch_add, peek
from facedet_torch.jit.threads import together

KEPT_ARENA = 2**25  # floats that a thread keeps between calls
PIXELS_A_THREAD = 2**14  # a smaller image is not worth another thread
COUNTER_WORDS = 16  # so that each counter has cache lines of its own
SEAT_COUNTER = 8  # the word, beside the first layer's count of finished tasks, that numbers the threads
MOST_SPINS = 2_000_000

_local = threading.local()


class Plan(NamedTuple):
    layers: ndarray  # of LAYER
    weights: ndarray
    stems: dict[tuple[int, int], ndarray]  # the first layer's weights, by planes and interleaved channels
    floats_a_cell: int  # of the arena
    strides: tuple[int, ...]  # of the output maps


class Room(NamedTuple):
    """A map's part of the arena, in floats for each cell of the coarsest map."""

    start: int
    end: int
    last_reader: int


def prepare(layers: Sequence[Layer]) -> Plan:
    """Reorder the weights, and give each map a place in the arena that is free while it is needed."""
    table = np.zeros(len(layers), LAYER)
    last_reader = last_readers(layers)
    strides = map_strides(layer.spec for layer in layers)
    rooms: list[Room] = []
    weights: list[Tensor] = []
    for n, (spec, weight, bias) in enumerate(layers):
        size = (CELL // strides[n]) ** 2 * spec.channels
        place = _first_fit(size, [room for room in rooms if room.last_reader >= n])
        rooms.append(Room(place, place + size, last_reader.get(n, n)))
        filters = packed(weight, spec.keeps_shape)
        start = sum(map(len, weights))
        weights += [filters, bias]
        fields = vars(spec) | {"inputs": weight.shape[1], "stride": strides[n], "place": place}
        fields |= {"weights": start, "bias": start + len(filters)}
        fields["coarser"] = NO_LAYER if spec.coarser is None else spec.coarser
        for name, value in fields.items():
            table[name][n] = value
    floats_a_cell = max(room.end for room in rooms)
    outputs = output_strides(layer.spec for layer in layers)
    return Plan(table, torch.cat(weights).numpy(), _stems(layers[0].weight), floats_a_cell, outputs)


def _first_fit(size: int, taken: list[Room]) -> int:
    place = 0
    for room in sorted(taken):
        if place + size > room.start:
            place = room.end
    return place


def _stems(weight: Tensor) -> dict[tuple[int, int], ndarray]:
    """In the order in which each layout's pixels come: planar RGB, interleaved RGB, and grey."""
    blocks = weight.unflatten(0, (-1, LANES)) / CONTRAST
    orders = {
        (3, 1): blocks.permute(0, 2, 3, 4, 1),
        (1, 3): blocks.permute(0, 3, 4, 2, 1),
        (1, 1): blocks.sum(2).permute(0, 2, 3, 1),
    }
    return {layout: ordered.flatten().numpy() for layout, ordered in orders.items()}


def predict(plan: Plan, pixels: Tensor, widths: Tensor | None = None) -> Tensor:
    assert widths is None, "only a GPU has sheets"
    count, _, height, width = pixels.shape
    cells = Grid(height, width, plan.strides).cells
    arena = _arena(2 * MARGIN + plan.floats_a_cell * math.ceil(height / CELL) * math.ceil(width / CELL))
    out = np.empty((count, cells, OUTPUTS), float32)
    threads = min(torch.get_num_threads(), 1 + height * width // PIXELS_A_THREAD)
    for image, predictions in zip(pixels.numpy(), out, strict=True):
        planes, interleaved = as_planes(image)
        # For each layer: the tasks taken from each band, and then the tasks finished.
        counters = np.zeros((len(plan.layers), threads + 1, COUNTER_WORDS), np.int64)
        stem = plan.stems[len(planes), interleaved]
        arguments = plan.layers, plan.weights, stem, planes, interleaved, arena, predictions, counters

        def work(arguments: tuple = arguments) -> None:
            while not _run(*arguments):
                time.sleep(0)  # the thread that we wait for may need this core

        together(work, threads)
    return torch.from_numpy(out)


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
def _locate_maps(layers: ndarray, height: int, width: int, outputs_place: int) -> ndarray:
    """Each layer's MAP. The output maps follow one another from `outputs_place`."""
    maps = np.empty(len(layers), MAP)
    cells = -(-height // CELL) * -(-width // CELL)
    for n in range(len(layers)):
        layer, own = layers[n], maps[n]
        own.rows, own.columns = -(-height // layer.stride), -(-width // layer.stride)
        own.place = 2 * MARGIN + cells * layer.place
        if layer.is_output:
            own.place = outputs_place
            outputs_place += own.rows * own.columns * OUTPUTS
    return maps


@kernel
def _run(
    layers: ndarray,
    weights: ndarray,
    stem: ndarray,
    planes: ndarray,
    interleaved: int,
    arena: ndarray,
    predictions: ndarray,
    counters: ndarray,
) -> bool:
    """False if another thread kept this one waiting long; call again to go on."""
    maps = _locate_maps(layers, planes.shape[1], planes.shape[2] // interleaved, place_of(predictions, arena))
    scratch = task_scratch(max([layer.channels for layer in layers]))
    offsets = np.empty(10 * PIXELS, np.int64)
    bands = counters.shape[1] - 1
    seat = fetch_add(counters[0, -1], SEAT_COUNTER, 1)
    for n in range(len(layers)):
        layer, own = layers[n], maps[n]
        source, coarser = maps[layer.source], maps[layer.coarser]
        is_winograd = layer.kernel == 3 and layer.step == 1
        if n == 0:
            tasks = own.rows
        elif is_winograd:
            tasks = -(-((own.rows + 3) // 4 * ((own.columns + 3) // 4)) // TILES)
        else:
            tasks = -(-own.rows * own.columns // PIXELS)
        finished = 0
        for turn in range(bands):
            band = (seat + turn) % bands
            first = band * tasks // bands
            end = (band + 1) * tasks // bands
            while True:
                task = first + fetch_add(counters[n, band], 0, 1)
                if task >= end:
                    break
                if n == 0:
                    stem_task(layer, task, weights, stem, planes, interleaved, arena, own, scratch)
                elif is_winograd:
                    winograd_task(layer, task, weights, arena, own, source, coarser, scratch, offsets)
                else:
                    direct_task(layer, task, weights, arena, own, source, offsets)
                finished += 1
        done = counters[n, -1]
        fetch_add(done, 0, finished)
        spins = 0
        while peek(done, 0) < tasks:
            spins += 1
            if spins > MOST_SPINS:
                return False
    return True
