"""The cascade, on integral images."""

import numpy as np
import torch
from numpy import float32, int32, ndarray, uintp
from torch import Tensor

from facedet_torch.jit.compiling import inlined, kernel
from facedet_torch.jit.threads import in_chunks
from facedet_torch.windows.cascade import BINS, REJECTED, Cascade, learner_table


def cascade(canvas: Tensor, corners: Tensor, side: int, model: Cascade) -> Tensor:
    pixels = canvas.numpy()
    starts = corners.contiguous().numpy()
    out = np.empty(len(corners), float32)
    tables = np.empty((2, pixels.shape[0] + 1, pixels.shape[1] + 1), np.uint32)
    in_chunks(lambda part: _integral(pixels, part.start == 1, tables[part.start]), 2, 1)
    learners = learner_table(model, tables.shape[2]).numpy()
    numbers = torch.cat([model.votes, model.scales[:, None], model.floors[:, None]], 1).numpy()
    in_chunks(lambda part: _cascade(tables, starts[part], side, learners, numbers, out[part]), len(out), 2**14)
    return torch.from_numpy(out)


@kernel
def _integral(canvas: ndarray, squared: bool, out: ndarray) -> None:
    out[0] = 0
    for y in range(len(canvas)):
        pixels, above, row = canvas[y], out[y, 1:], out[y + 1, 1:]
        out[y + 1, 0] = 0
        running = np.int64(0)
        for x in range(len(pixels)):
            level = np.int64(pixels[x])
            running += level * level if squared else level
            row[x] = above[x] + running


@inlined
def _rectangle(sums: ndarray, at: int, a: int, b: int, c: int, d: int) -> int32:
    return int32(sums[uintp(at + a)] - sums[uintp(at + b)] - sums[uintp(at + c)] + sums[uintp(at + d)])


@kernel
def _cascade(tables: ndarray, corners: ndarray, side: int, learners: ndarray, numbers: ndarray, out: ndarray) -> None:
    """Learner by learner over a shrinking list of survivors, which leaves no branch to mispredict."""
    pitch = tables.shape[2]
    count = side * side
    tile = 1024
    sums, squares = tables[0].ravel(), tables[1].ravel()
    alive, places = np.empty(tile, np.uint32), np.empty(tile, np.int64)
    inverses, scores = np.empty(tile, float32), np.empty(tile, float32)
    for start in range(0, len(corners), tile):
        remaining = min(tile, len(corners) - start)
        for n in range(remaining):
            at = corners[start + n] + np.int64(corners[start + n] / (pitch - 1))
            level = np.int64(_rectangle(sums, at, 0, side, side * pitch, side * pitch + side))
            energy = count * _rectangle(squares, at, 0, side, side * pitch, side * pitch + side)
            alive[n] = start + n
            places[n] = at
            scores[n] = 0
            inverses[n] = float32(1) / np.sqrt(float32(energy - level * level + count * count))
        for t in range(len(learners)):
            a, b, c, d, e, f, g, h, outer, inner, offset = learners[t]  # two rectangles' corners, and their weights
            votes, scale, floor = numbers[t], numbers[t, BINS], numbers[t, BINS + 1]
            rejected = float32(REJECTED + t / len(learners))
            kept = uintp(0)
            for n in range(remaining):
                at, window, inverse = places[n], alive[n], inverses[n]
                feature = outer * _rectangle(sums, at, a, b, c, d) + inner * _rectangle(sums, at, e, f, g, h)
                index = np.int64(np.floor(float32(feature) * inverse * scale)) + offset
                score = scores[n] + votes[uintp(min(max(index, 0), BINS - 1))]
                out[window] = rejected
                alive[kept], places[kept], inverses[kept], scores[kept] = window, at, inverse, score
                kept += uintp(score >= floor)
            remaining = int(np.int64(kept))
            if remaining == 0:
                break
        for n in range(remaining):
            out[alive[n]] = scores[n]
