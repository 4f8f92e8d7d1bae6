"""Area means of an image, a row at a time."""

import numpy as np
from numpy import ndarray, uint8, uintp
from torch import Tensor

from facedet_torch.jit.compiling import kernel
from facedet_torch.jit.threads import in_chunks
from facedet_torch.windows.pyramid import SUBPIXELS


def resample(image: Tensor, table: Tensor, spans: Tensor, canvas: Tensor) -> None:
    arrays = image.numpy(), spans.numpy(), canvas.numpy()
    patches = table.numpy()
    is_worth_threads = max(image.numel(), canvas.numel()) > 2**16
    in_chunks(lambda part: _resample(patches[part], *arrays), len(patches), 1 if is_worth_threads else 4)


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
