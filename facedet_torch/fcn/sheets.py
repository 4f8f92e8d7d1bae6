"""Scanning on a GPU, where a launch or a wait costs more than a small image does.

Small tiles, of any sizes, lie one below another on a *sheet*, which takes one pass. A gap parts them, and each layer
clears what lies outside them, so each gets the result that it would alone. Only the hits come back to the host.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from facedet_torch.devices import fetch, fetch_each, send
from facedet_torch.fcn.gathering import Pass, Shortlist, Slot
from facedet_torch.fcn.layers import CELL, GREY, PATCH, Grid

LARGE = 2**22  # pixels: a stack this large keeps a GPU busy by itself
LEAST_ROOM = 4096  # for the hits of a pass, which are fetched before their number is known
PASSES_A_WAIT = 4  # of full size, or more that are smaller
PIXELS_A_HIT = 2048  # or room for one in so many pixels

Run = Callable[[Tensor, Tensor | None, int], Shortlist]  # from pixels, a sheet's widths, and the room


class Stack(NamedTuple):
    """The same tile of several images of one shape."""

    slots: list[Slot]
    pixels: Tensor  # (B, C, H, W)

    @property
    def pitch(self) -> int:
        """The rows that each takes on a sheet: whole cells, and one more as the gap."""
        return CELL * (math.ceil(self.pixels.shape[2] / CELL) + 1)

    @property
    def rows(self) -> int:
        return len(self.slots) * self.pitch


def scan(stacks: Iterable[Stack], run: Run, strides: tuple[int, ...], most_pixels: int) -> Iterator[Pass]:
    """On the host. A few passes share one wait, and a crowd costs another pass."""
    for groups in _rounds(_groups(stacks, most_pixels), PASSES_A_WAIT * most_pixels):
        shortlists = fetch_each([_launch(run, group, LEAST_ROOM) for group in groups])
        for group, (cells, predictions, total) in zip(groups, shortlists, strict=True):
            count = int(total)
            if count > len(cells):
                cells, predictions, _ = fetch(_launch(run, group, count))
            slots = [slot for stack in group for slot in stack.slots]
            yield Pass(slots, _tops(group), Grid(*_shape(group), strides), cells[:count], predictions[:count])


def _groups(stacks: Iterable[Stack], most_pixels: int) -> Iterator[list[Stack]]:
    """Each takes one pass."""
    group: list[Stack] = []
    height = width = 0
    for stack in stacks:
        rows, columns = stack.rows, stack.pixels.shape[3]
        if rows * columns >= LARGE:
            yield [stack]
            continue
        if group and (height + rows) * max(width, columns) > most_pixels:
            yield group
            group, height, width = [], 0, 0
        group.append(stack)
        height, width = height + rows, max(width, columns)
    if group:
        yield group


def _rounds(groups: Iterable[list[Stack]], most_pixels: int) -> Iterator[list[list[Stack]]]:
    """The groups that share a wait. Their pixels stay on the device until then."""
    taken = []
    pixels = 0
    for group in groups:
        taken.append(group)
        pixels += sum(stack.rows * stack.pixels.shape[3] for stack in group)
        if pixels >= most_pixels:
            yield taken
            taken, pixels = [], 0
    if taken:
        yield taken


def _launch(run: Run, group: Sequence[Stack], least_room: int) -> Shortlist:
    pixels, widths = (group[0].pixels, None) if len(group) == 1 else _sheet(group)
    count, _, height, width = pixels.shape
    return run(pixels, widths, max(least_room, count * height * width // PIXELS_A_HIT))


def _tops(group: Sequence[Stack]) -> list[int]:
    if len(group) == 1:
        return [0]
    *tops, _ = itertools.accumulate((stack.pitch for stack in group for _ in stack.slots), initial=0)
    return tops


def _shape(group: Sequence[Stack]) -> tuple[int, int]:
    """The height and width of its sheet, or of each image of a lone stack."""
    width = max(stack.pixels.shape[3] for stack in group)
    return group[0].pixels.shape[2] if len(group) == 1 else sum(stack.rows for stack in group), width


def _sheet(group: Sequence[Stack]) -> tuple[Tensor, Tensor]:
    """Its pixels (1, 3, H, W), and for every PATCH rows the width of the tile there."""
    device = group[0].pixels.device
    height, width = _shape(group)
    sheet = torch.full((height, width, 3), GREY, dtype=torch.uint8, device=device)
    widths = []
    for stack, rows in zip(group, sheet.split([stack.rows for stack in group]), strict=True):
        count, _, tall, wide = stack.pixels.shape
        rows.view(count, stack.pitch, width, 3)[:, :tall, :wide] = stack.pixels.permute(0, 2, 3, 1)
        widths += [np.where(np.arange(0, stack.pitch, PATCH) < tall, wide, 0)] * count
    return sheet.permute(2, 0, 1)[None], send(torch.from_numpy(np.concatenate(widths, dtype=np.int32)), device)
