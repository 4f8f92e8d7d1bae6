"""Which cells answer for which face, by SimOTA (Ge et al., 2021).

A face looks only at the cells near its centre, so a crowd costs no more for each face than a portrait. Among those it
takes the ones that already predict it best, as many as their overlaps add up to.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from facedet_torch.boxes import centres, iou, sides
from facedet_torch.fcn.decoding import anchors, decode
from facedet_torch.fcn.layers import LOGIT, Grid
from facedet_torch.fcn.training.mosaics import Targets

NEAR = 5  # cells a side, on each map
SIZE_RANGES = {4: (0, 24), 8: (12, 64), 16: (32, 160), 32: (96, 1e9)}  # by stride: the faces that a map answers for
MOST_CELLS = 10  # for one face
OVERLAP_COST = 3  # the weight of -log(IoU)
FREE_DISTANCE = 3  # strides; from there, the cost grows tenfold with each


class Match(NamedTuple):
    """Cells are numbered through the whole batch."""

    cells: Tensor  # (faces, MOST_CELLS): each face's cheapest
    is_positive: Tensor  # (faces, MOST_CELLS): whether each answers for it
    overlaps: Tensor  # (faces, MOST_CELLS): of their boxes with it; 0 unless positive
    score_targets: Tensor  # (all cells,)
    is_scored: Tensor  # (all cells,): false near a face that is ignored


class Neighbourhood(NamedTuple):
    """The cells round each face, on every map: each (faces, NEAR² · maps)."""

    cells: Tensor  # within the face's own crop
    allowed: Tensor  # whether each may answer for it
    distances: Tensor  # from its centre, in strides


class SimOTA:
    def __init__(self, side: int, strides: tuple[int, ...], device: torch.device) -> None:
        """For square crops of this side."""
        grid = Grid(side, side, strides)
        self.anchors = anchors(torch.arange(grid.cells, device=device), grid)
        reach = torch.arange(NEAR, device=device) - NEAR // 2
        self.steps = torch.cartesian_prod(reach, reach).flip(1).repeat(len(strides), 1)  # x and y

        def by_map(values: object) -> Tensor:
            return torch.tensor(values, device=device).repeat_interleave(NEAR**2, 0)

        self.strides = by_map(strides)
        self.finest = strides[0]
        lengths = [columns for _, columns in grid.shapes]
        self.map_lengths = by_map(lengths)
        self.map_starts = by_map([sum(length**2 for length in lengths[:index]) for index in range(len(lengths))])
        self.min_sizes, self.max_sizes = by_map([SIZE_RANGES[stride] for stride in strides]).T
        self.min_sizes[: NEAR**2] = 0  # no face is too small for the finest map

    @torch.no_grad()
    def assign(self, predictions: Tensor, targets: Targets[Tensor], score_cost: Callable[..., Tensor]) -> Match:
        """For float32 (B, cells, OUTPUTS). `score_cost` is the loss of logits against their targets."""
        near = self._neighbourhood(targets.boxes)
        counted = targets.counted[:, None]
        cells = targets.crops[:, None] * predictions.shape[1] + near.cells
        nearby = predictions.flatten(0, 1)[cells]
        boxes, _ = decode(nearby, self.anchors.at(near.cells))
        overlaps = iou(boxes, targets.boxes[:, None]) * near.allowed

        costs = score_cost(nearby[..., LOGIT], overlaps)
        costs = costs - OVERLAP_COST * (overlaps + 1e-7).log() + 10 ** (near.distances - FREE_DISTANCE)
        costs, order = costs.masked_fill(~(near.allowed & counted), torch.inf).topk(MOST_CELLS, largest=False)
        wanted = overlaps.topk(MOST_CELLS).values.sum(1, keepdim=True).round().clamp(min=1)
        costs = costs.masked_fill(torch.arange(MOST_CELLS, device=costs.device) >= wanted, torch.inf)
        chosen = cells.gather(1, order)

        def by_cell(index: Tensor, values: Tensor, reduction: str, start: float) -> Tensor:
            everywhere = values.new_full((predictions.shape[0] * predictions.shape[1],), start)
            return everywhere.scatter_reduce(0, index.flatten(), values.flatten(), reduction)

        # A disputed cell goes to its cheapest face.
        is_positive = costs.isfinite() & (costs == by_cell(chosen, costs, "amin", torch.inf)[chosen])
        quality = overlaps.gather(1, order) * is_positive
        score_targets = by_cell(chosen, quality, "amax", 0)
        is_ignored = by_cell(cells, (near.allowed & ~counted).float(), "amax", 0) > 0
        return Match(chosen, is_positive, quality, score_targets, ~is_ignored | (score_targets > 0))

    def _neighbourhood(self, boxes: Tensor) -> Neighbourhood:
        centre, extent = centres(boxes)[:, None], sides(boxes)[:, None]
        place = (centre / self.strides[:, None]).floor() + self.steps
        offsets = ((place + 0.5) * self.strides[:, None] - centre).abs()
        on_map = ((place >= 0) & (place < self.map_lengths[:, None])).all(2)
        on_face = (offsets <= (extent / 2).clamp(min=self.finest)).all(2)
        size = extent.amax(2)
        suits_map = (size >= self.min_sizes) & (size <= self.max_sizes)
        cells = (self.map_starts + place[..., 1] * self.map_lengths + place[..., 0]) * on_map
        return Neighbourhood(cells.long(), on_map & on_face & suits_map, offsets.norm(dim=2) / self.strides)
