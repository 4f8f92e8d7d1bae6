"""The next level of a pyramid in one launch, with no floats in between."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from facedet_torch.fcn.layers import PATCH, covering
from facedet_torch.jit.launching import OPTIONS, launching_on

VALUES = 512  # that one program computes


def downsample(pixels: Tensor, factor: float = PATCH) -> Tensor:
    count, channels, height, width = pixels.shape
    rows, columns = int(height / factor), int(width / factor)
    out = torch.empty(count, rows, columns, channels, dtype=torch.uint8, device=pixels.device)
    with launching_on(pixels):
        downsample_kernel[covering(rows * columns * channels, VALUES), count](
            pixels, *pixels.stride(), int(2 * factor), out, rows, columns, channels, block=VALUES, **OPTIONS
        )
    return out.permute(0, 3, 1, 2)


@triton.jit(
    do_not_specialize=["image_pitch", "channel_pitch", "row_pitch", "column_pitch", "halves", "rows", "columns"],
    do_not_specialize_on_alignment=["pixels"],
)
def downsample_kernel(
    pixels: tl.tensor,
    image_pitch: tl.int64,
    channel_pitch: tl.int64,
    row_pitch: tl.int64,
    column_pitch: tl.int64,
    halves: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    channels: tl.constexpr,
    block: tl.constexpr,
) -> None:
    image = tl.program_id(1).to(tl.int64)
    value = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    pixel = value // channels
    top, left = pixel // columns * halves // 2, pixel % columns * halves // 2
    at = pixels + image * image_pitch + value % channels * channel_pitch + top * row_pitch + left * column_pitch
    counts = pixel < rows * columns
    window = (halves + 1) // 2
    sums = tl.zeros((block,), tl.int32) + window * window // 2
    for tap in range(window * window):
        sums += tl.load(at + tap // window * row_pitch + tap % window * column_pitch, counts, 0).to(tl.int32)
    tl.store(out + image * rows * columns * channels + value, sums // (window * window), counts)
