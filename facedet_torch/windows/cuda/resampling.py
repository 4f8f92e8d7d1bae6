"""Area means of an image, for all the patches of a sheet in one launch."""

import triton
import triton.language as tl
from torch import Tensor

from facedet_torch.devices import send
from facedet_torch.jit.launching import OPTIONS, launching_on
from facedet_torch.windows.pyramid import SUBPIXELS


def resample(image: Tensor, table: Tensor, spans: Tensor, canvas: Tensor) -> None:
    height, width = table[:, 2:4].amax(0).tolist()
    grid = (triton.cdiv(height, 4) * triton.cdiv(width, 32), len(table))
    table, spans = send(table, canvas.device), send(spans, canvas.device)
    with launching_on(canvas):
        resample_kernel[grid](image, image.shape[1], table, spans, canvas, canvas.shape[1], SUBPIXELS, **OPTIONS)


@triton.jit(do_not_specialize=["image_pitch", "pitch"])
def resample_kernel(
    image: tl.tensor,
    image_pitch: tl.tensor,
    table: tl.tensor,
    spans: tl.tensor,
    canvas: tl.tensor,
    pitch: tl.tensor,
    subpixels: tl.constexpr,
) -> None:
    patch = table + 6 * tl.program_id(1)
    height, width = tl.load(patch + 2), tl.load(patch + 3)
    blocks = tl.cdiv(width, 32)
    if tl.program_id(0) // blocks * 4 < height:
        y = tl.minimum(tl.program_id(0) // blocks * 4 + tl.arange(0, 4), height - 1)[:, None]
        x = tl.minimum(tl.program_id(0) % blocks * 32 + tl.arange(0, 32), width - 1)[None, :]
        down, across = spans + 2 * (tl.load(patch + 4) + y), spans + 2 * (tl.load(patch + 5) + x)
        top, bottom = tl.load(down).to(tl.int32), tl.load(down + 1).to(tl.int32)
        left, right = tl.load(across).to(tl.int32), tl.load(across + 1).to(tl.int32)
        columns = tl.max(tl.cdiv(right, subpixels) - left // subpixels)
        rows = tl.max(tl.cdiv(bottom, subpixels) - top // subpixels)
        sums = tl.zeros((4, 32), tl.int64)
        for i in range(rows):
            row = top // subpixels + i
            tall = tl.minimum(bottom, (row + 1) * subpixels) - tl.maximum(top, row * subpixels)
            line = tl.zeros((4, 32), tl.int32)
            for j in range(columns):
                column = left // subpixels + j
                wide = tl.minimum(right, (column + 1) * subpixels) - tl.maximum(left, column * subpixels)
                line += tl.load(image + (row * image_pitch + column), (tall > 0) & (wide > 0), 0).to(tl.int32) * wide
            sums += line.to(tl.int64) * tall
        area = (bottom - top).to(tl.int64) * (right - left)
        place = canvas + (tl.load(patch) + y) * pitch + tl.load(patch + 1) + x
        tl.store(place, ((2 * sums + area) // (2 * area)).to(tl.uint8))
