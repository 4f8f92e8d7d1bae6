"""Area means of an image, in plain torch. Every sum is exact, so every device gives the same pixels."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy import ndarray
from torch import Tensor

from facedet_torch.devices import memory_budget, send
from facedet_torch.tracing import pieces
from facedet_torch.windows.pyramid import SUBPIXELS

BYTES_A_PIXEL = 1024  # of the budget, for each of the image's that is summed at a time
EXACT_TAPS = 256  # rows whose weighted levels add up to less than 2²⁴, which float32 holds exactly


def resample(image: Tensor, table: Tensor, spans: Tensor, canvas: Tensor) -> None:
    """Fill each patch of the canvas with area means of the grey image, rounded half up. The tables are on the host."""
    band = memory_budget() // BYTES_A_PIXEL
    for top, left, height, width, first_row, first_column in table.tolist():
        source, across = _covered(image, spans.numpy()[first_column : first_column + width], 1)
        down = spans.numpy()[first_row : first_row + height]
        patch = canvas[top : top + height, left : left + width]
        for piece in pieces(height, band * SUBPIXELS // (source.shape[1] * int(np.diff(down).max()))):
            sums = _sum_across(_sum_down(*_covered(source, down[piece], 0)), across)
            tall, wide = (send(torch.from_numpy(np.diff(own)), image.device) for own in (down[piece], across))
            areas = tall * wide.T
            patch[piece] = sums.add_(areas >> 1).div_(areas, rounding_mode="trunc")


def _covered(image: Tensor, spans: ndarray, axis: int) -> tuple[Tensor, ndarray]:
    first = int(spans[0, 0]) // SUBPIXELS
    last = (int(spans[-1, 1]) - 1) // SUBPIXELS
    return image.narrow(axis, first, last - first + 1), spans - first * SUBPIXELS


def _sum_down(image: Tensor, spans: ndarray) -> Tensor:
    """The integral of each column over each span of rows: a sparse matrix product."""
    start, end = spans[:, :1], spans[:, 1:]
    rows = start // SUBPIXELS + np.arange(((end - 1) // SUBPIXELS - start // SUBPIXELS).max() + 1)
    shares = (np.minimum(end, (rows + 1) * SUBPIXELS) - np.maximum(start, rows * SUBPIXELS)).clip(min=0)
    levels = image.float()
    parts = []
    for taps in pieces(rows.shape[1], EXACT_TAPS):
        indices = send(torch.from_numpy(rows[:, taps].clip(max=len(image) - 1)), image.device)
        weights = send(torch.from_numpy(shares[:, taps].astype(np.float32)), image.device)
        parts.append(F.embedding_bag(indices, levels, mode="sum", per_sample_weights=weights).long())
    return sum(parts[1:], parts[0])


def _sum_across(values: Tensor, spans: ndarray) -> Tensor:
    """The integral of each row over each span of columns, from its running sum."""
    edges, ends = np.unique(spans, return_inverse=True)  # neighbours mostly share one
    column = (edges // SUBPIXELS).clip(max=values.shape[1] - 1)
    column, unused = send(torch.from_numpy(np.stack([column, (column + 1) * SUBPIXELS - edges])), values.device)
    column = column.expand(len(values), -1)
    up_to = values.cumsum(1).gather(1, column).mul_(SUBPIXELS).addcmul_(values.gather(1, column), unused, value=-1)
    if len(edges) == len(spans) + 1 and (spans[1:, 0] == spans[:-1, 1]).all():
        return up_to.diff()
    start, end = send(torch.from_numpy(ends.reshape(-1, 2).T.copy()), values.device)[:, None].expand(
        -1, len(values), -1
    )
    return up_to.gather(1, end) - up_to.gather(1, start)
