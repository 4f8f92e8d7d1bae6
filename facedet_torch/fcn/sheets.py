"""Scanning on a GPU, where a launch or a wait costs more than a small image does.

Small tiles, of any sizes, lie one below another on a *sheet*, which takes one pass. A gap parts them, and each layer
clears what lies outside them, so each gets the result that it would alone. Only the hits come back to the host.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from facedet_torch.devices import fetch, first_true, send
from facedet_torch.fcn.decoding import Anchors, Hits, anchors
from facedet_torch.fcn.layers import CELL, GREY, LOGIT, PATCH, Grid
from facedet_torch.fcn.pyramid import Tile

LARGE = 2**22  # pixels: a stack this large keeps a GPU busy by itself
LEAST_ROOM = 4096  # for the hits of a pass, which are fetched before their number is known
CELLS_A_HIT = 128  # or room for one in so many cells

Predict = Callable[[Tensor, Tensor | None], Tensor]  # a back end's, with its plan


class Slot(NamedTuple):
    """One tile of one image."""

    image: int
    tile: Tile


class Stack(NamedTuple):
    """The same tile of several images of one shape."""

    slots: list[Slot]
    pixels: Tensor  # (B, C, H, W)

    @property
    def pitch(self) -> int:
        """The rows that each takes on a sheet: whole cells, and one more as the gap."""
        return CELL * (math.ceil(self.pixels.shape[2] / CELL) + 1)


def scan(
    stacks: Iterable[Stack], predict: Predict, strides: tuple[int, ...], min_logit: float, most_pixels: int
) -> Iterator[tuple[Slot, Hits]]:
    """Each slot's hits, on the host. It waits once for each pass."""
    for group in _groups(stacks, most_pixels):
        pixels, widths = (group[0].pixels, None) if len(group) == 1 else _sheet(group)
        cells, predictions = _fetch_hits(predict(pixels, widths).flatten(0, 1), min_logit)
        yield from _by_slot(group, Grid(pixels.shape[2], pixels.shape[3], strides), cells, predictions)


def _groups(stacks: Iterable[Stack], most_pixels: int) -> Iterator[list[Stack]]:
    group: list[Stack] = []
    height = width = 0
    for stack in stacks:
        rows, columns = len(stack.slots) * stack.pitch, stack.pixels.shape[3]
        is_large = rows * columns >= LARGE
        if group and (is_large or (height + rows) * max(width, columns) > most_pixels):
            yield group
            group, height, width = [], 0, 0
        if is_large:
            yield [stack]
        else:
            group.append(stack)
            height, width = height + rows, max(width, columns)
    if group:
        yield group


def _fetch_hits(predictions: Tensor, min_logit: float) -> tuple[Tensor, Tensor]:
    """Their cells' numbers, which go on from image to image, and their predictions. A crowd costs a second wait."""
    is_hit = predictions[:, LOGIT] > min_logit
    room = max(LEAST_ROOM, len(is_hit) // CELLS_A_HIT)
    while True:
        cells, count = first_true(is_hit, room)
        cells, chosen, count = fetch([cells, predictions[cells], count])
        if count <= room:
            return cells[:count], chosen[:count]
        room = int(count)


def _sheet(group: Sequence[Stack]) -> tuple[Tensor, Tensor]:
    """Its pixels (1, 3, H, W), and for every PATCH rows the width of the tile there."""
    device = group[0].pixels.device
    heights = [len(stack.slots) * stack.pitch for stack in group]
    width = max(stack.pixels.shape[3] for stack in group)
    sheet = torch.full((sum(heights), width, 3), GREY, dtype=torch.uint8, device=device)
    widths = []
    for stack, rows in zip(group, sheet.split(heights), strict=True):
        count, _, tall, wide = stack.pixels.shape
        rows.view(count, stack.pitch, width, 3)[:, :tall, :wide] = stack.pixels.permute(0, 2, 3, 1)
        widths += [np.where(np.arange(0, stack.pitch, PATCH) < tall, wide, 0)] * count
    return sheet.permute(2, 0, 1)[None], send(torch.from_numpy(np.concatenate(widths, dtype=np.int32)), device)


def _by_slot(group: Sequence[Stack], grid: Grid, cells: Tensor, predictions: Tensor) -> Iterator[tuple[Slot, Hits]]:
    """`grid` is that of the sheet, or of each image of a lone stack."""
    slots = [slot for stack in group for slot in stack.slots]
    pitches = torch.tensor([stack.pitch for stack in group for _ in stack.slots], dtype=torch.float32)
    tops = pitches.cumsum(0) - pitches
    found = anchors(cells % grid.cells, grid)
    rows = found.centres[:, 1]
    on_sheet = torch.searchsorted(tops, rows.contiguous()) - 1
    rows -= tops[on_sheet]
    owners, order = (on_sheet + cells // grid.cells).sort(stable=True)  # one of the two terms is zero
    counts = owners.bincount(minlength=len(slots)).tolist()
    columns = (column[order].split(counts) for column in (*found, predictions))
    for slot, centres, strides, own in zip(slots, *columns, strict=True):
        yield slot, Hits(Anchors(centres, strides), own)
