"""The image pyramid, packed into sheets of bounded size.

A level is named by its window's side in image pixels. Windows step by 1/20 of that side, whether they
are resampled to 20 or to 60 pixels, so every classifier scores the same windows. A level is cut into
patches, each with every pixel that its windows need, and the patches are packed on shelves into sheets.
Positions are integers, in 1/256 of an image pixel, so that every device gives the same pixels.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from facedet_torch.devices import memory_budget, send

FACTOR = 1.2
STEPS = 20  # window positions within one window's side
FINE = 60  # the finest grid: the paper's large window
SUBPIXELS = 256
SHEET_PIXELS = 2**21  # on a CPU
BYTES_A_PIXEL = 128  # of a sheet on a GPU, with all that is computed from it


class Frame(NamedTuple):
    """Where an image lies on the pixels that are resampled, which may hold several, one below another."""

    top: int
    height: int
    width: int


@dataclass(frozen=True)
class Level:
    frame: Frame
    side: int  # of a window, in 1/256 image pixel
    rows: int  # of windows
    columns: int
    phase: tuple[int, int] = (0, 0)  # the first window's y and x, in 1/60 of its side


@dataclass(frozen=True)
class Patch:
    """A block of one level's windows, and where its pixels lie on the sheet."""

    level: int
    row: int
    column: int
    rows: int
    columns: int
    height: int
    width: int
    top: int = 0
    left: int = 0


class PatchTable(NamedTuple):
    """A sheet's patches on the device: each (patches,) int64."""

    level: Tensor
    start: Tensor  # the number of its first window
    columns: Tensor  # of windows
    corner: Tensor  # of its first window, as an index into the flattened sheet
    side: Tensor  # as in `Level`
    y: Tensor  # of its first window in the image, in 1/60 of that side
    x: Tensor


@dataclass
class Shelf:
    top: int
    used: int = 0  # of its width


def pyramid_levels(
    height: int, width: int, min_size: float, max_size: float = math.inf, phases: int = 1, top: int = 0
) -> tuple[Level, ...]:
    """Finest first. With `phases=3` a level comes nine times: a step of one pixel of the 60 px window."""
    found = []
    for power in itertools.count():
        side = round(min_size * FACTOR**power * SUBPIXELS)
        if side > min(height, width, max_size + 0.5 / SUBPIXELS) * SUBPIXELS:
            break
        for phase in itertools.product(range(phases), repeat=2):
            rows, columns = (
                (length * SUBPIXELS * FINE // side - offset - FINE) // (FINE // STEPS) + 1
                for length, offset in zip((height, width), phase, strict=True)
            )
            if rows > 0 and columns > 0:
                found.append(Level(Frame(top, height, width), side, rows, columns, (phase[0], phase[1])))
    return tuple(found)


@dataclass(frozen=True, eq=False)
class Sheet:
    """Patches packed on one canvas. Its windows are numbered patch by patch, row by row."""

    levels: tuple[Level, ...]
    patches: tuple[Patch, ...]
    size: int  # of a window, in sheet pixels
    halo: int  # pixels of context round each window
    device: torch.device

    @cached_property
    def shape(self) -> tuple[int, int]:
        return max(p.top + p.height for p in self.patches), max(p.left + p.width for p in self.patches)

    @cached_property
    def counts(self) -> list[int]:
        return [patch.rows * patch.columns for patch in self.patches]

    @cached_property
    def sampling(self) -> tuple[Tensor, Tensor]:
        """What `resample` needs, on the host.

        The first tensor has a row for each patch: top, left, height, width, and where its rows' and then
        its columns' spans start in the second, whose rows are the start and end of a span of the image.
        """
        table = []
        spans = []
        start = 0
        for p in self.patches:
            level = self.levels[p.level]
            table.append([p.top, p.left, p.height, p.width, start, start + p.height])
            top, height, width = level.frame
            y, x = (corner - self.halo * (FINE // self.size) for corner in self._first_window(p))
            spans.append(pixel_spans(y, p.height, self.size, level.side, height) + top * SUBPIXELS)
            spans.append(pixel_spans(x, p.width, self.size, level.side, width))
            start += p.height + p.width
        return torch.tensor(table), torch.from_numpy(np.concatenate(spans))

    def _first_window(self, patch: Patch) -> tuple[int, int]:
        """Its y and x in the image, in 1/60 of its side."""
        y, x = self.levels[patch.level].phase
        return y + patch.row * (FINE // STEPS), x + patch.column * (FINE // STEPS)

    @cached_property
    def _table(self) -> Tensor:
        """The rows of a `PatchTable`."""
        rows = []
        for p, start in zip(self.patches, itertools.accumulate(self.counts, initial=0), strict=False):
            corner = (p.top + self.halo) * self.shape[1] + p.left + self.halo
            rows.append([p.level, start, p.columns, corner, self.levels[p.level].side, *self._first_window(p)])
        return send(torch.tensor(rows).T.contiguous(), self.device)

    @cached_property
    def corners(self) -> Tensor:
        """(N,) int32: each window's top-left pixel, as an index into the flattened sheet."""
        table = PatchTable(*self._table)
        step = self.size // STEPS
        total = sum(self.counts)
        # A running sum of steps, in which the first window of each row jumps to its place.
        rows = send(torch.tensor([patch.rows for patch in self.patches]), self.device)
        patch = torch.repeat_interleave(rows, output_size=sum(patch.rows for patch in self.patches))
        row = torch.arange(len(patch), device=self.device) - (rows.cumsum(0) - rows)[patch]
        first = table.corner[patch] + row * step * self.shape[1]
        lengths = table.columns[patch]
        first[1:] -= (first + (lengths - 1) * step)[:-1].clone()
        jumps = torch.full((total,), step, dtype=torch.int32, device=self.device)
        jumps[lengths.cumsum(0) - lengths] = first.int()
        return jumps.cumsum_(0)

    def locate(self, index: Tensor) -> tuple[Tensor, Tensor]:
        """The numbered windows' (M, 4) boxes in the image's own pixels, and the (M,) numbers of their levels."""
        patches = torch.searchsorted(PatchTable(*self._table).start, index, right=True) - 1
        own = PatchTable(*self._table[:, patches])
        y = own.y + (index - own.start) // own.columns * (FINE // STEPS)
        x = own.x + (index - own.start) % own.columns * (FINE // STEPS)
        boxes = torch.stack([x, y, x + FINE, y + FINE], 1) * own.side[:, None]
        return boxes.float() / (FINE * SUBPIXELS), own.level.clone()  # a view would keep every row in memory

    def boxes(self, index: Tensor) -> Tensor:
        return self.locate(index)[0]

    def centred_on(self, x: float, y: float) -> Tensor:
        """(N,) bool: the windows whose central half holds a point of the image."""
        inside = np.zeros(sum(self.counts), bool)
        for p, start in zip(self.patches, itertools.accumulate(self.counts, initial=0), strict=False):
            level = self.levels[p.level]
            reach = []
            for point, phase, first in ((y, level.phase[0], p.row), (x, level.phase[1], p.column)):
                middle = (point * SUBPIXELS * FINE / level.side - phase) * STEPS / FINE - first - STEPS / 2
                reach.append(slice(max(0, math.ceil(middle - STEPS / 4)), max(0, math.floor(middle + STEPS / 4) + 1)))
            inside[start : start + p.rows * p.columns].reshape(p.rows, p.columns)[tuple(reach)] = True
        return send(torch.from_numpy(inside), self.device)


def pixel_spans(origin: int, count: int, size: int, side: int, length: int) -> np.ndarray:
    """(count, 2): the stretch of the image that each resampled pixel averages.

    A span is at least one image pixel long, which makes enlarging linear interpolation, and is pushed
    inside the image, which repeats the border.
    """
    unit = FINE // size
    centres = (2 * origin + (2 * np.arange(count) + 1) * unit) * side
    reach = max(unit * side, SUBPIXELS * FINE)
    start = ((centres - reach) // (2 * FINE)).clip(0, (length - 1) * SUBPIXELS)
    end = ((centres + reach) // (2 * FINE)).clip(SUBPIXELS, length * SUBPIXELS)
    return np.stack([start, end], 1)


def sheets(pyramid: tuple[Level, ...], size: int, halo: int, device: torch.device) -> Iterator[Sheet]:
    """Cover every window of the pyramid once, with sheets of a bounded size."""
    budget = SHEET_PIXELS if device.type == "cpu" else memory_budget() // BYTES_A_PIXEL
    for patches in _pack(pyramid, size, halo, budget):
        yield _sheet(pyramid, patches, size, halo, device)


_sheet = lru_cache(maxsize=4)(Sheet)  # images often come in one size, and a sheet caches its indices


def _cut(pyramid: tuple[Level, ...], size: int, halo: int, budget: int) -> Iterator[Patch]:
    step = size // STEPS
    margin = size - step + 2 * halo
    most = max(1, (math.isqrt(budget) - margin) // step)
    for index, level in enumerate(pyramid):
        for row, column in itertools.product(range(0, level.rows, most), range(0, level.columns, most)):
            rows, columns = min(most, level.rows - row), min(most, level.columns - column)
            yield Patch(index, row, column, rows, columns, rows * step + margin, columns * step + margin)


@lru_cache(maxsize=16)
def _pack(pyramid: tuple[Level, ...], size: int, halo: int, budget: int) -> list[tuple[Patch, ...]]:
    """Tallest first, each on the first shelf of the open sheet that has room."""
    patches = sorted(_cut(pyramid, size, halo, budget), key=lambda patch: -patch.height)
    width = max((patch.width for patch in patches), default=0)
    packed: list[list[Patch]] = []
    shelves: list[Shelf] = []
    bottom = budget
    for patch in patches:
        shelf = next((shelf for shelf in shelves if shelf.used + patch.width <= width), None)
        if shelf is None:
            if (bottom + patch.height) * width > budget:
                packed.append([])
                shelves = []
                bottom = 0
            shelves.append(shelf := Shelf(bottom))
            bottom += patch.height
        packed[-1].append(replace(patch, top=shelf.top, left=shelf.used))
        shelf.used += patch.width
    return [tuple(sheet) for sheet in packed]
