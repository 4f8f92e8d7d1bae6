"""A 3×3 convolution for training, by Winograd's method forwards and backwards."""

from typing import Any

import numpy as np
import torch
from numpy import float32, ndarray, uintp
from torch import Tensor

from facedet_torch.fcn.cpu.convolutions import (
    LANES,
    LAYER,
    MAP,
    MARGIN,
    NO_LAYER,
    SPECTRA,
    TILES,
    WINOGRAD,
    Record,
    aligned,
    packed,
    place_of,
    task_scratch,
    transform_tiles,
    winograd_task,
)
from facedet_torch.jit.compiling import inlined, kernel
from facedet_torch.jit.simd import load, store
from facedet_torch.jit.threads import in_chunks

SUMMED = 24  # tiles whose products are added up in registers


class Winograd(torch.autograd.Function):
    """`conv2d(maps, weight, padding=1)` in float32, for channels that come in sixteens."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor) -> Tensor:
        maps = maps.permute(0, 2, 3, 1).contiguous()
        ctx.save_for_backward(maps, weight)
        return _convolved(maps, weight)

    @staticmethod
    def backward(ctx: Any, above: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        maps, weight = ctx.saved_tensors
        above = above.permute(0, 2, 3, 1).contiguous()
        # Each thread has its own images and its own sums, so that the result is repeatable.
        share = -(-len(maps) // torch.get_num_threads())
        sums = torch.zeros(-(-len(maps) // share), 36, *weight.shape[:2])
        arrays = maps.detach().numpy(), above.numpy()
        in_chunks(lambda own: _correlate(*(a[own] for a in arrays), sums[own.start // share].numpy()), len(maps), share)
        to_maps = _convolved(above, weight.flip(2, 3).transpose(0, 1))
        to_weight = WINOGRAD.T @ sums.sum(0).flatten(1)
        return to_maps, to_weight.T.reshape(weight.shape)


def _convolved(maps: Tensor, weight: Tensor) -> Tensor:
    out = torch.empty(len(maps), len(weight), *maps.shape[1:3], memory_format=torch.channels_last)
    weights = torch.cat([torch.zeros(len(weight)), packed(weight, True)]).numpy()
    source, target = maps.detach().numpy(), out.permute(0, 2, 3, 1).numpy()
    share = -(-len(maps) // torch.get_num_threads())
    in_chunks(lambda own: _convolve(source[own], weights, target[own]), len(maps), share)
    return out


@inlined
def _locate(image: ndarray, arena: ndarray, located: Record) -> None:
    """The arena here is only a margin. A map lies where torch put it, some way from that."""
    located.place = place_of(image, arena)
    located.rows, located.columns = image.shape[0], image.shape[1]


@kernel
def _convolve(maps: ndarray, weights: ndarray, out: ndarray) -> None:
    _, rows, columns, inputs = maps.shape
    channels = out.shape[3]
    layers = np.zeros(1, LAYER)  # a record lives only as long as its array is in use
    layers[0].inputs, layers[0].channels = inputs, channels
    layers[0].coarser = NO_LAYER
    layers[0].weights = channels  # after the bias, which is zero
    sources, targets = np.empty(1, MAP), np.empty(1, MAP)
    arena = np.zeros(2 * MARGIN, float32)
    offsets = np.empty(36, np.int64)
    scratch = task_scratch(max(inputs, channels))
    for image in range(len(maps)):
        _locate(maps[image], arena, sources[0])
        _locate(out[image], arena, targets[0])
        for task in range(-(-((rows + 3) // 4 * ((columns + 3) // 4)) // TILES)):
            winograd_task(layers[0], task, weights, arena, targets[0], sources[0], sources[0], scratch, offsets)


@inlined
def _scatter(source: ndarray, at: tuple, target: ndarray, first: int, step: int) -> None:
    """The transpose of Winograd's output transform, along one axis."""
    y0 = load(source, at[0], 8)
    y1 = load(source, at[1], 8)
    y2 = load(source, at[2], 8)
    y3 = load(source, at[3], 8)
    even = y0 + y2
    odd = y1 + y3
    wide_even = y0 + y2 * 4
    wide_odd = y1 + y3 * 4
    store(target, first, y0)
    store(target, first + step, even + odd)
    store(target, first + 2 * step, even - odd)
    store(target, first + 3 * step, wide_even + wide_odd * 2)
    store(target, first + 4 * step, wide_even - wide_odd * 2)
    store(target, first + 5 * step, y3)


@inlined
def _transform_gradients(
    arena: ndarray, above: Record, channels: int, first: int, count: int, scratch: ndarray, pitch: int, o: ndarray
) -> None:
    """As `transform_tiles`, for the 4×4 tiles of the output."""
    place, rows, columns = above.place, above.rows, above.columns
    for n in range(count):
        top, left = divmod(first + n, (columns + 3) // 4)
        for j in range(4):
            for i in range(4):
                y, x = 4 * top + i, 4 * left + j
                o[4 * j + i] = place + (y * columns + x) * channels if (y < rows) & (x < columns) else 0
        for c in range(0, channels, 8):
            for j in range(4):
                _scatter(
                    arena, (o[4 * j] + c, o[4 * j + 1] + c, o[4 * j + 2] + c, o[4 * j + 3] + c), scratch, 8 * j, 32
                )
            for i in range(6):
                at = SPECTRA + 6 * i * pitch + n * channels + c
                _scatter(scratch, (32 * i, 32 * i + 8, 32 * i + 16, 32 * i + 24), scratch, at, pitch)


@kernel
def _correlate(maps: ndarray, above: ndarray, sums: ndarray) -> None:
    """Add the gradient of the transformed weights to (36, channels, inputs) sums."""
    _, rows, columns, inputs = maps.shape
    channels = above.shape[3]
    tiles = (rows + 3) // 4 * ((columns + 3) // 4)
    in_pitch = SUMMED * inputs + LANES
    out_pitch = SUMMED * channels + LANES
    arena = np.zeros(MARGIN, float32)
    offsets = np.empty(36, np.int64)
    located = np.empty(1, MAP)
    spectra, errors = aligned(SPECTRA + 36 * in_pitch), aligned(SPECTRA + 36 * out_pitch)
    for image in range(len(maps)):
        for first in range(0, tiles, SUMMED):
            count = min(SUMMED, tiles - first)
            _locate(maps[image], arena, located[0])
            transform_tiles(arena, located[0], inputs, first, count, spectra, in_pitch, offsets)
            _locate(above[image], arena, located[0])
            _transform_gradients(arena, located[0], channels, first, count, errors, out_pitch, offsets)
            for point in range(36):
                for k in range(0, channels, 4):
                    for c in range(0, inputs, LANES):
                        at = (point * channels + k) * inputs + c
                        s0, s1 = load(sums, at, LANES), load(sums, at + inputs, LANES)
                        s2, s3 = load(sums, at + 2 * inputs, LANES), load(sums, at + 3 * inputs, LANES)
                        for n in range(count):
                            row = load(spectra, SPECTRA + point * in_pitch + n * inputs + c, LANES)
                            e = SPECTRA + point * out_pitch + n * channels + k
                            s0, s1 = s0 + row * errors[uintp(e)], s1 + row * errors[uintp(e + 1)]
                            s2, s3 = s2 + row * errors[uintp(e + 2)], s3 + row * errors[uintp(e + 3)]
                        store(sums, at, s0)
                        store(sums, at + inputs, s1)
                        store(sums, at + 2 * inputs, s2)
                        store(sums, at + 3 * inputs, s3)
