"""From the hits of the network's passes to each image's faces, in plain torch and on the host."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from facedet_torch.detector import Search
from facedet_torch.fcn.decoding import Anchors, Candidates, Hits, anchors, candidates, merged, select
from facedet_torch.fcn.layers import Grid
from facedet_torch.fcn.pyramid import Tile
from facedet_torch.structures import Detections


class Slot(NamedTuple):
    """One tile of one image."""

    image: int
    tile: Tile


class Shortlist(NamedTuple):
    """A pass's hits, in any order and in a fixed room."""

    cells: Tensor  # their numbers, which go on from image to image
    predictions: Tensor
    total: Tensor  # how many there are, which may be more than the room


class Pass(NamedTuple):
    """One run of the network: over a sheet of tiles, or over a batch of one shape."""

    slots: list[Slot]
    tops: list[int]  # the row at which each lies on a sheet; [0] for a batch
    grid: Grid
    cells: Tensor  # as in its `Shortlist`, without the spare room
    predictions: Tensor


class Gathered(NamedTuple):
    faces: Detections  # those of one image after another
    counts: list[int]  # for each image


def gather(passes: Sequence[Pass], shapes: Sequence[tuple[int, int]], search: Search) -> Gathered:
    """`shapes` are the images' heights and widths."""
    parts: list[list[tuple[Tile, Candidates]]] = [[] for _ in shapes]
    for scanned in passes:
        for (image, tile), hits in by_slot(scanned):
            parts[image].append((tile, candidates(hits, tile)))
    found = [
        select(_joined(own), height, width, search.threshold, search.max_faces)
        for own, (height, width) in zip(parts, shapes, strict=True)
    ]
    return Gathered(Detections.cat(found), [len(faces) for faces in found])


def by_slot(scanned: Pass) -> Iterator[tuple[Slot, Hits]]:
    cells, by_cell = scanned.cells.sort()
    tops = torch.tensor(scanned.tops, dtype=torch.float32)
    found = anchors(cells % scanned.grid.cells, scanned.grid)
    rows = found.centres[:, 1]
    on_sheet = torch.searchsorted(tops, rows.contiguous()) - 1
    rows -= tops[on_sheet]
    owners, order = (on_sheet + cells // scanned.grid.cells).sort(stable=True)  # one of the two terms is zero
    counts = owners.bincount(minlength=len(scanned.slots)).tolist()
    columns = (column[order].split(counts) for column in (*found, scanned.predictions[by_cell]))
    for slot, centres, strides, own in zip(scanned.slots, *columns, strict=True):
        yield slot, Hits(Anchors(centres, strides), own)


def _joined(parts: list[tuple[Tile, Candidates]]) -> Candidates:
    """From each tile's."""
    finest = min((tile.scale for tile, _ in parts), default=1)
    fine = Candidates.cat([found for tile, found in parts if tile.scale == finest])
    coarse = [found for tile, found in parts if tile.scale > finest and found.count]
    return merged(fine, Candidates.cat(coarse), finest) if coarse else fine
