"""Each layer is one matrix product with its sum and ReLU fused in.

Maps are (B, H, W, C) in half precision, and sums are float32. Nothing is compiled for a new image size.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from facedet_torch.fcn.layers import (
    CONTRAST,
    GREY,
    IMAGE,
    OUTPUTS,
    PATCH,
    Grid,
    Layer,
    LayerSpec,
    covering,
    last_reads,
    map_strides,
    output_strides,
)
from facedet_torch.jit.launching import Launcher, launching_on

PIXELS = 128  # that one program computes


class Step(NamedTuple):
    """A layer, ready to launch."""

    spec: LayerSpec
    weight: Tensor  # (kernel rows, kernel columns, inputs, outputs)
    bias: Tensor
    stride: int
    launch: Launcher
    frees: list[int]  # the layers whose maps no later one reads


class Plan(NamedTuple):
    steps: list[Step]
    strides: tuple[int, ...]  # of the output maps


def prepare(layers: Sequence[Layer]) -> Plan:
    specs = [layer.spec for layer in layers]
    strides = map_strides(specs)
    steps = []
    for n, ((spec, weight, bias), frees) in enumerate(zip(layers, last_reads(layers), strict=True)):
        launch = _stem_launcher(spec) if spec.source == IMAGE else _layer_launcher(spec, weight.shape[1])
        steps.append(Step(spec, weight.permute(2, 3, 1, 0).half().contiguous(), bias, strides[n], launch, frees))
    return Plan(steps, output_strides(specs))


def predict(plan: Plan, pixels: Tensor, widths: Tensor | None = None) -> Tensor:
    count, _, height, width = pixels.shape
    if widths is None:
        widths = torch.full((covering(height, PATCH),), width, dtype=torch.int32, device=pixels.device)
    sizes = [rows * columns for rows, columns in Grid(height, width, plan.strides).shapes]
    predictions = torch.empty(count, sum(sizes), OUTPUTS, device=pixels.device)
    outputs = iter(predictions.split_with_sizes(sizes, 1))
    maps = {IMAGE: pixels.expand(-1, 3, -1, -1).permute(0, 2, 3, 1)}
    with launching_on(pixels):
        for n, (spec, weight, bias, stride, launch, frees) in enumerate(plan.steps):
            source = maps[spec.source]
            _, tall, wide, _ = source.shape
            rows, columns = covering(tall, spec.step), covering(wide, spec.step)
            maps[n] = out = next(outputs) if spec.is_output else weight.new_empty(count, rows, columns, spec.channels)
            grid = covering(rows * columns, PIXELS), count, 1
            if spec.source == IMAGE:
                launch(grid, source, *source.stride(), tall, wide, widths, weight, bias, out)
            else:
                coarser = out if spec.coarser is None else maps[spec.coarser]
                sixteens = out.stride(0) // OUTPUTS  # an image's pitch, in a form that shows its alignment
                launch(grid, source, tall, wide, widths, weight, bias, coarser, out, sixteens, stride)
            for index in frees:
                del maps[index]
    return predictions


def _stem_launcher(spec: LayerSpec) -> Launcher:
    return Launcher(
        stem_kernel,
        {},
        channels=spec.channels,
        lanes=triton.next_power_of_2(spec.channels),
        patch=PATCH,
        grey=GREY,
        contrast=CONTRAST,
        block=PIXELS,
    )


def _layer_launcher(spec: LayerSpec, inputs: int) -> Launcher:
    return Launcher(
        layer_kernel,
        {
            "num_warps": 4 if spec.channels <= 64 else 8,  # so that the sums fit the registers
            "maxnreg": 255,  # all that a thread may have; left to itself, the assembler spills a few
        },
        patch=PATCH,
        inputs=inputs,
        channels=spec.channels,
        lanes=triton.next_power_of_2(spec.channels),
        depth=math.gcd(inputs, 64),
        side=spec.kernel,
        step=spec.step,
        merges=spec.coarser is not None,
        relu=spec.relu,
        outside=-math.inf if spec.is_output else 0.0,
        block=PIXELS,
    )


@triton.jit(
    do_not_specialize=["image_pitch", "row_pitch", "column_pitch", "channel_pitch", "tall", "wide"],
    do_not_specialize_on_alignment=["pixels"],
)
def stem_kernel(
    pixels: tl.tensor,
    image_pitch: tl.int64,
    row_pitch: tl.int64,
    column_pitch: tl.int64,
    channel_pitch: tl.int64,
    tall: tl.tensor,
    wide: tl.tensor,
    widths: tl.tensor,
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
    rows = tl.cdiv(tall, patch)
    columns = tl.cdiv(wide, patch)
    image = tl.program_id(1).to(tl.int64)
    cell = tl.program_id(0) * block + tl.arange(0, block)[:, None]
    tap = tl.arange(0, patch * patch)
    lane = tl.arange(0, lanes)[None, :]
    y, x = cell // columns * patch + tap[None, :] // patch, cell % columns * patch + tap[None, :] % patch
    at = pixels + image * image_pitch + y * row_pitch + x * column_pitch
    sums = tl.zeros((block, lanes), tl.float32) + tl.load(bias + lane, lane < channels, 0.0)
    for colour in tl.static_range(3):
        levels = tl.load(at + colour * channel_pitch, (y < tall) & (x < wide), grey).to(tl.float32)
        weights = tl.load(weight + (tap[:, None] * 3 + colour) * channels + lane, lane < channels, 0.0)
        sums = tl.dot(((levels - grey) / contrast).to(tl.float16), weights, sums)
    on_tile = cell % columns * patch < tl.load(widths + cell // columns, cell < rows * columns, 0)
    tl.store(
        out + (image * rows * columns + cell) * channels + lane,
        tl.where(on_tile, tl.maximum(sums, 0.0), 0.0),
        (cell < rows * columns) & (lane < channels),
    )


@triton.jit(do_not_specialize=["tall", "wide", "out_sixteens", "stride"])
def layer_kernel(
    source: tl.tensor,
    tall: tl.tensor,
    wide: tl.tensor,
    widths: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    coarser: tl.tensor,
    out: tl.tensor,
    out_sixteens: tl.tensor,
    stride: tl.tensor,
    patch: tl.constexpr,
    inputs: tl.constexpr,
    channels: tl.constexpr,
    lanes: tl.constexpr,
    depth: tl.constexpr,
    side: tl.constexpr,
    step: tl.constexpr,
    merges: tl.constexpr,
    relu: tl.constexpr,
    outside: tl.constexpr,
    block: tl.constexpr,
) -> None:
    rows = tl.cdiv(tall, step)
    columns = tl.cdiv(wide, step)
    image = tl.program_id(1).to(tl.int64)
    cell = tl.program_id(0) * block + tl.arange(0, block)[:, None]
    k = tl.arange(0, depth)
    lane = tl.arange(0, lanes)[None, :]
    y, x = cell // columns, cell % columns
    source += image * tall * wide * inputs
    sums = tl.zeros((block, lanes), tl.float32)
    parts: tl.constexpr = inputs // depth
    on_tile = x * stride < tl.load(widths + y * (stride // patch), y < rows, 0)
    is_wanted = tl.max(on_tile.to(tl.int32))  # much of a sheet may be bare
    for n in range(is_wanted * side * side * parts):
        row = y * step + n // parts // side - (side - 1) // 2
        column = x * step + n // parts % side - (side - 1) // 2
        inside = (row >= 0) & (row < tall) & (column >= 0) & (column < wide)
        values = tl.load(source + (row * wide + column) * inputs + n % parts * depth + k[None, :], inside, 0.0)
        sums = tl.dot(values, tl.load(weight + (n * depth + k[:, None]) * channels + lane, lane < channels, 0.0), sums)
    sums += tl.load(bias + lane, lane < channels, 0.0)
    counts = (y < rows) & (lane < channels)
    if merges:
        above = (image * tl.cdiv(rows, 2) + y // 2) * tl.cdiv(columns, 2) + x // 2
        sums += tl.load(coarser + above * channels + lane, counts, 0.0)
    sums = tl.where(on_tile, tl.maximum(sums, 0.0) if relu else sums, outside)
    tl.store(out + image * out_sixteens * 16 + cell * channels + lane, sums, counts)
