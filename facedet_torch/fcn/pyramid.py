"""Which reductions of an image the network sees, for which sizes of face, and in what tiles."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torch import Tensor

from facedet_torch.detector import Search
from facedet_torch.fcn.layers import CELL, PATCH

LAST_LEVEL_SIDE = 400  # pixels: a level no longer than this needs no coarser one
# The face sizes, on the finer level, that two levels both look for. Past them, smooth blurs pass for faces.
HANDOVER_MIN = 180
HANDOVER_MAX = 250
SURE_SIZE = 19  # pixels: the first level shows the smallest wanted face at least this large
SMALLEST_FIRST_LEVEL = 160  # pixels along its longer side; a smaller one saves no time, and blurs the landmarks
MOST_REDUCTION = 64

Downsample = Callable[[Tensor, float], Tensor]


class Tile(NamedTuple):
    """A part of a pyramid level: which of its predictions count, and where they lie in the whole image."""

    core: tuple[float, float, float, float]  # x1 y1 x2 y2 in the tile: the cells that are its own
    origin: tuple[int, int]  # its x and y on its level
    scale: float  # image pixels for each of the level's
    min_size: float  # of a box's longer side, in the tile's pixels
    max_size: float


class Span(NamedTuple):
    """A tile along one axis."""

    start: int
    end: int
    core_start: int  # from the tile's own start
    core_end: int


def tiles(
    pixels: Tensor, search: Search, downsample: Downsample, halo: int, most_pixels: int
) -> Iterator[tuple[Tile, Tensor]]:
    """Each tile of each level of (B, C, H, W) images, finest first, with its pixels.

    The halo covers all that a core's cells can see, so tiles give what the whole level would.
    """
    smallest = search.min_size or 0.0
    scale = first_scale(pixels.shape[2], pixels.shape[3], smallest) if smallest else 1
    if scale > 1:
        pixels = downsample(pixels, scale)
    while min(pixels.shape) > 0 and smallest <= search.max_size:
        height, width = pixels.shape[2:]
        is_last = is_last_level(height, width)
        sizes = smallest / scale, min(search.max_size / scale, math.inf if is_last else HANDOVER_MAX)
        if height * width <= most_pixels:
            yield Tile((0, 0, math.inf, math.inf), (0, 0), scale, *sizes), pixels
        else:
            for down, across in _spans(height, width, halo, most_pixels):
                core = across.core_start, down.core_start, across.core_end, down.core_end
                part = pixels[..., down.start : down.end, across.start : across.end]
                yield Tile(core, (across.start, down.start), scale, *sizes), part
        if is_last:
            break
        smallest = max(smallest, HANDOVER_MIN * scale)
        pixels = downsample(pixels, PATCH)
        scale *= PATCH


def first_scale(height: int, width: int, min_size: float) -> float:
    """A whole number of halves, so that the time falls with about the square of `min_size`."""
    most = min(min(min_size, height, width) / SURE_SIZE, max(height, width) / SMALLEST_FIRST_LEVEL, MOST_REDUCTION)
    return max(1, math.floor(2 * most) / 2)


def is_last_level(height: Any, width: Any) -> Any:
    """For numbers, or for tensors of them."""
    is_small = (height <= LAST_LEVEL_SIDE) & (width <= LAST_LEVEL_SIDE)
    return is_small | (height < HANDOVER_MIN // 2) | (width < HANDOVER_MIN // 2)


def _spans(height: int, width: int, halo: int, most_pixels: int) -> Iterator[tuple[Span, Span]]:
    side = max(math.isqrt(most_pixels), most_pixels // min(height, width))

    def along(length: int) -> Iterator[Span]:
        count = 1 if length <= side else math.ceil(length / max(halo, side - 2 * halo))
        core = CELL * math.ceil(length / count / CELL)
        for first in range(0, length, core):
            start = max(0, first - halo)
            yield Span(start, min(length, first + core + halo), first - start, first + core - start)

    return itertools.product(along(height), along(width))
