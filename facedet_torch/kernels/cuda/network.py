"""Triton mirror of `ops.network`: each layer is one matrix product with its sum and ReLU fused in.

Maps are (B, H, W, C) in half precision, and sums are float32. Nothing is compiled for a new image size.
"""

import math
from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from facedet_torch.kernels.cuda.launching import on_device_of
from facedet_torch.ops.network import (
    CONTRAST,
    GREY,
    OUTPUTS,
    PATCH,
    STRIDES,
    Layer,
    candidates,
    last_readers,
    map_shapes,
    select,
    shrink,
)

__all__ = ["candidates", "predict", "prepare", "select", "shrink"]

PIXELS = 128  # that one program computes


def prepare(layers: Sequence[Layer]) -> Sequence[Layer]:
    """Weights as (kernel rows, kernel columns, inputs, outputs)."""
    return [Layer(wiring, weight.permute(2, 3, 1, 0).half().contiguous(), bias) for wiring, weight, bias in layers]


def predict(layers: Sequence[Layer], pixels: Tensor) -> Tensor:
    count, _, height, width = pixels.shape
    sizes = [rows * columns for rows, columns in map_shapes(height, width)]
    predictions = torch.empty(count, sum(sizes), OUTPUTS, device=pixels.device)
    outputs = dict(zip(range(len(layers) - len(STRIDES), len(layers)), predictions.split(sizes, 1), strict=True))
    last_use = last_readers(layers)
    maps = {-1: pixels.expand(-1, 3, -1, -1).permute(0, 2, 3, 1)}
    with on_device_of(pixels):
        for n, (wiring, weight, bias) in enumerate(layers):
            source = maps[wiring.source]
            _, tall, wide, inputs = source.shape
            rows, columns = math.ceil(tall / wiring.step), math.ceil(wide / wiring.step)
            out = maps[n] = outputs[n] if n in outputs else weight.new_empty(count, rows, columns, wiring.channels)
            grid = (triton.cdiv(rows * columns, PIXELS), count)
            lanes = triton.next_power_of_2(wiring.channels)
            if n == 0:
                stem_kernel[grid](
                    source,
                    *source.stride(),
                    tall,
                    wide,
                    weight,
                    bias,
                    out,
                    wiring.channels,
                    lanes,
                    PATCH,
                    GREY,
                    CONTRAST,
                    PIXELS,
                )
                continue
            merges = wiring.coarser is not None
            layer_kernel[grid](
                *(
                    source,
                    tall,
                    wide,
                    weight,
                    bias,
                    maps[wiring.coarser] if wiring.coarser is not None else out,
                    out,
                    out.stride(0) // OUTPUTS,
                ),
                *(
                    inputs,
                    wiring.channels,
                    lanes,
                    math.gcd(inputs, 64),
                    wiring.kernel,
                    wiring.step,
                    merges,
                    wiring.relu,
                    PIXELS,
                ),
            )
            maps = {k: kept for k, kept in maps.items() if last_use.get(k, 0) > n}
    return predictions


@triton.jit(
    do_not_specialize=["image_pitch", "row_pitch", "column_pitch", "channel_pitch", "tall", "wide"],
    do_not_specialize_on_alignment=["pixels"],
)
def stem_kernel(
    pixels: tl.tensor,
    image_pitch: tl.int64,
    row_pitch: tl.int64,
    column_pitch: tl.tensor,
    channel_pitch: tl.int64,
    tall: tl.tensor,
    wide: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    channels: tl.constexpr,
    lanes: tl.constexpr,
    patch: tl.constexpr,
    grey: tl.constexpr,
    contrast: tl.constexpr,
    block: tl.constexpr,
) -> None:
    rows, columns, image = tl.cdiv(tall, patch), tl.cdiv(wide, patch), tl.program_id(1).to(tl.int64)
    cell, tap, lane = (
        tl.program_id(0) * block + tl.arange(0, block)[:, None],
        tl.arange(0, patch * patch),
        tl.arange(0, lanes)[None, :],
    )
    y, x = cell // columns * patch + tap[None, :] // patch, cell % columns * patch + tap[None, :] % patch
    at = pixels + image * image_pitch + y * row_pitch + x * column_pitch
    sums = tl.zeros((block, lanes), tl.float32) + tl.load(bias + lane, lane < channels, 0.0)
    for colour in tl.static_range(3):
        levels = tl.load(at + colour * channel_pitch, (y < tall) & (x < wide), grey).to(tl.float32)
        weights = tl.load(weight + (tap[:, None] * 3 + colour) * channels + lane, lane < channels, 0.0)
        sums = tl.dot(((levels - grey) / contrast).to(tl.float16), weights, sums)
    tl.store(
        out + (image * rows * columns + cell) * channels + lane,
        tl.maximum(sums, 0.0),
        (cell < rows * columns) & (lane < channels),
    )


@triton.jit(do_not_specialize=["tall", "wide", "out_sixteens"])
def layer_kernel(
    source: tl.tensor,
    tall: tl.tensor,
    wide: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    coarser: tl.tensor,
    out: tl.tensor,
    out_sixteens: tl.tensor,
    inputs: tl.constexpr,
    channels: tl.constexpr,
    lanes: tl.constexpr,
    depth: tl.constexpr,
    side: tl.constexpr,
    step: tl.constexpr,
    merges: tl.constexpr,
    relu: tl.constexpr,
    block: tl.constexpr,
) -> None:
    rows, columns, image = tl.cdiv(tall, step), tl.cdiv(wide, step), tl.program_id(1).to(tl.int64)
    cell, k, lane = (
        tl.program_id(0) * block + tl.arange(0, block)[:, None],
        tl.arange(0, depth),
        tl.arange(0, lanes)[None, :],
    )
    y, x = cell // columns, cell % columns
    source += image * tall * wide * inputs
    sums = tl.zeros((block, lanes), tl.float32)
    parts: tl.constexpr = inputs // depth
    for n in range(side * side * parts):
        row, column = (y * step + n // parts // side - (side - 1) // 2, x * step + n // parts % side - (side - 1) // 2)
        inside = (row >= 0) & (row < tall) & (column >= 0) & (column < wide)
        values = tl.load(source + (row * wide + column) * inputs + n % parts * depth + k[None, :], inside, 0.0)
        sums = tl.dot(values, tl.load(weight + (n * depth + k[:, None]) * channels + lane, lane < channels, 0.0), sums)
    sums += tl.load(bias + lane, lane < channels, 0.0)
    counts = (y < rows) & (lane < channels)
    if merges:
        above = (image * tl.cdiv(rows, 2) + y // 2) * tl.cdiv(columns, 2) + x // 2
        sums += tl.load(coarser + above * channels + lane, counts, 0.0)
    tl.store(out + image * out_sixteens * 16 + cell * channels + lane, tl.maximum(sums, 0.0) if relu else sums, counts)
