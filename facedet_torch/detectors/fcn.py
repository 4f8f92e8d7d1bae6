"""The default detector: a small fully convolutional network, over a pyramid with a factor of four."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from facedet_torch.detectors.base import Detector, Search
from facedet_torch.detectors.network import Network
from facedet_torch.devices import full_precision, send
from facedet_torch.kernels import choose_backend
from facedet_torch.ops.boxes import holds
from facedet_torch.ops.network import PATCH, STRIDES, VOTER, View
from facedet_torch.structures import Detections

WHOLE = 400  # pixels: a level no longer than this needs no coarser one
# The face sizes, on the finer level, that two levels both look for. Past them, smooth blurs pass for faces.
HANDOVER = (180, 250)
PART_SCORE = 0.75  # of a huge face's own: a weaker detection inside it is one of its parts
TILE_PIXELS = 2**25  # in one pass: of one tile, or of a batch
SURE_SIZE = 24  # a level may be skipped if the next still shows the smallest wanted face this large


class FCN(Detector):
    name = "fcn"
    lowest_threshold = 0.02

    def __init__(self, network: Network, threshold: float = 0.5, backend: str = "auto") -> None:
        super().__init__()
        self.network, self.threshold, self.backend = network, threshold, backend
        self.halo = STRIDES[-1] * math.ceil(network.reach / STRIDES[-1])
        self._weights = list(network.state_dict(keep_vars=True).values())
        self._plans: dict[tuple, Any] = {}

    @property
    def device(self) -> torch.device:
        return self._weights[0].device

    def detect(self, images: Sequence[Tensor] | Tensor, search: Search) -> list[Detections]:
        device = self.device
        kernels = choose_backend(self.backend, device, "network")
        plan, found = self._plan(kernels, device), {}
        for indices, batch in _batches(images, device):
            height, width = batch.shape[2:]
            rows = list(self._candidates(kernels, plan, batch, search)) or [torch.zeros(0, 16, device=device)]
            merged = rows[0] if len(rows) == 1 else _without_parts(rows)
            selected = kernels.select(merged, height, width, search.threshold, search.max_faces, len(batch))
            for index, faces in zip(indices, selected, strict=True):
                found[index] = Detections(faces[:, 2:6], faces[:, 1], faces[:, 6:].view(-1, 5, 2))
        return [found[index] for index in range(len(images))]

    def _candidates(self, kernels: ModuleType, plan: Any, pixels: Tensor, search: Search) -> Iterator[Tensor]:
        logit, scale, smallest = _logit(min(search.threshold, VOTER)), 1, search.min_size or 0.0
        floor = 0.0  # the size, in image pixels, below which a finer level has looked already
        while min(pixels.shape) > 0 and floor <= search.max_size:
            height, width = pixels.shape[2:]
            is_last = max(height, width) <= WHOLE or min(height, width) < HANDOVER[0] // 2
            if is_last or smallest < SURE_SIZE * PATCH * scale:
                sizes = (
                    max(smallest, floor) / scale,
                    min(search.max_size / scale, math.inf if is_last else HANDOVER[1]),
                )
                for (top, bottom, up, down), (left, right, start, end) in self._tiles(height, width):
                    tile = (
                        pixels
                        if (bottom - top, right - left) == (height, width)
                        else pixels[..., top:bottom, left:right]
                    )
                    view = View(logit, (start, up, end, down), sizes, (left, top), scale)
                    yield kernels.candidates(kernels.predict(plan, tile), bottom - top, right - left, view)
                floor = HANDOVER[0] * scale
            if is_last:
                break
            pixels, scale = kernels.shrink(pixels), scale * PATCH

    def _tiles(self, height: int, width: int) -> Iterator[tuple[tuple[int, ...], ...]]:
        """Along each axis, a tile's start and end, and those of its core within it.

        The halo covers all that a core's cells can see, so tiles give what the whole image would.
        """
        cell, side = STRIDES[-1], max(math.isqrt(TILE_PIXELS), TILE_PIXELS // min(height, width))

        def spans(length: int) -> Iterator[tuple[int, ...]]:
            count = 1 if length <= side else math.ceil(length / max(cell, side - 2 * self.halo))
            core = cell * math.ceil(length / count / cell)
            for first in range(0, length, core):
                start = max(0, first - self.halo)
                yield start, min(length, first + core + self.halo), first - start, first + core - start

        return itertools.product(spans(height), spans(width))

    def _plan(self, kernels: ModuleType, device: torch.device) -> Any:
        """The folded weights in a back end's own form, made again if the network has been changed."""
        key = kernels.__name__, device, sum([weight._version for weight in self._weights])
        if (plan := self._plans.get(key)) is None:
            with full_precision(device):
                plan = kernels.prepare(self.network.folded())
            self._plans = {key: plan}
        return plan

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_plans": {}}


def _without_parts(parts: list[Tensor]) -> Tensor:
    """Join the candidates. A fine level sees only part of a huge face, and may take an eye or a tooth for one."""
    rows = torch.cat(parts)
    if len(rows) == len(parts[0]):
        return rows
    sure_and_huge = rows[(rows[:, 1] > 0.5) & ((rows[:, 4:6] - rows[:, 2:4]).amax(1) > HANDOVER[1])]
    for start in range(0, len(sure_and_huge), 64):
        huge = sure_and_huge[start : start + 64]
        is_weaker = (rows[:, None, 0] == huge[:, 0]) & (rows[:, None, 1] < PART_SCORE * huge[:, 1])
        rows = rows[~(is_weaker & holds(huge[:, 2:6], (rows[:, None, 2:4] + rows[:, None, 4:6]) / 2)).any(1)]
    return rows


def _logit(threshold: float) -> float:
    return -math.inf if threshold <= 0 else math.log(threshold / (1 - threshold))


def _batches(images: Sequence[Tensor] | Tensor, device: torch.device) -> Iterator[tuple[Sequence[int], Tensor]]:
    """Only images of one shape share a pass, since padding would change what a network sees at the edge."""
    groups = defaultdict(list)
    for index in range(len(images)):
        shape = images.shape[1:] if isinstance(images, Tensor) else images[index].shape
        groups[shape if device.type == "cuda" else index, shape].append(index)
    for (_, shape), members in groups.items():
        most = max(1, min(TILE_PIXELS * 2 // max(1, shape[1] * shape[2]), 4096))
        for start in range(0, len(members), most):
            indices = members[start : start + most]
            if isinstance(images, Tensor):
                yield indices, send(images[indices[0] : indices[-1] + 1], device)
            elif len(indices) == 1:
                yield indices, send(images[indices[0]][None], device)
            else:
                yield indices, torch.stack([send(images[index], device) for index in indices])
