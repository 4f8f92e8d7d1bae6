"""The default detector: a small fully convolutional network, over a pyramid with a factor of four."""

import itertools
import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from facedet_torch.boxes import centres, contains, longer_side
from facedet_torch.detector import Detector, Search
from facedet_torch.devices import full_precision, send
from facedet_torch.fcn.backend import Backend, choose_backend
from facedet_torch.fcn.decoding import MIN_VOTER_SCORE, Candidates, Tile
from facedet_torch.fcn.layers import CELL, PATCH
from facedet_torch.fcn.network import Network
from facedet_torch.structures import Detections

LAST_LEVEL_SIDE = 400  # pixels: a level no longer than this needs no coarser one
# The face sizes, on the finer level, that two levels both look for. Past them, smooth blurs pass for faces.
HANDOVER_MIN = 180
HANDOVER_MAX = 250
SURE_SIZE = 24  # a level may be skipped if the next still shows the smallest wanted face this large
SURE_SCORE = 0.5  # from which a huge face claims its parts
PART_SCORE = 0.75  # of a huge face's own: a weaker detection inside it is one of its parts
TILE_PIXELS = 2**25  # in one pass of one image; a batch may have twice as many
MAX_BATCH = 4096  # images


class Span(NamedTuple):
    """A tile along one axis."""

    start: int
    end: int
    core_start: int  # from the tile's own start
    core_end: int


class FCN(Detector):
    lowest_threshold = 0.02

    def __init__(self, network: Network, threshold: float = 0.5, backend: str = "auto", name: str = "fcn") -> None:
        super().__init__()
        self.name = name
        self.network = network
        self.threshold = threshold
        self.backend = backend
        self.halo = CELL * math.ceil(network.reach / CELL)
        self._weights = list(network.state_dict(keep_vars=True).values())
        self._plans: dict[tuple, Any] = {}

    @classmethod
    def from_file(cls, tensors: dict[str, Tensor], metadata: dict[str, str]) -> "FCN":
        network = Network(**json.loads(metadata["arguments"]))
        network.load_state_dict(tensors)
        return cls(network, name=metadata["name"])

    def to_file(self) -> tuple[dict[str, Tensor], dict[str, str]]:
        return self.network.state_dict(), {"arguments": json.dumps(self.network.arguments)}

    @property
    def device(self) -> torch.device:
        return self._weights[0].device

    def detect(self, images: Sequence[Tensor] | Tensor, search: Search) -> list[Detections]:
        device = self.device
        backend = choose_backend(self.backend, device)
        plan = self._plan(backend, device)
        faces: dict[int, Detections] = {}
        for indices, batch in _batches(images, device):
            height, width = batch.shape[2:]
            found = _joined(list(self._candidates(backend, plan, batch, search)), device)
            selected = backend.select(found, height, width, search.threshold, search.max_faces, len(batch))
            faces.update(zip(indices, selected, strict=True))
        return [faces[index] for index in range(len(images))]

    def _candidates(self, backend: Backend, plan: Any, pixels: Tensor, search: Search) -> Iterator[Candidates]:
        """Those of each tile of each level."""
        min_logit = _logit(min(search.threshold, MIN_VOTER_SCORE))
        smallest = search.min_size or 0.0
        scale = 1
        covered = 0.0  # the size, in image pixels, below which a finer level has looked already
        while min(pixels.shape) > 0 and covered <= search.max_size:
            height, width = pixels.shape[2:]
            is_last = max(height, width) <= LAST_LEVEL_SIDE or min(height, width) < HANDOVER_MIN // 2
            if is_last or smallest < SURE_SIZE * PATCH * scale:
                min_size = max(smallest, covered) / scale
                max_size = min(search.max_size / scale, math.inf if is_last else HANDOVER_MAX)
                for down, across in self._tiles(height, width):
                    shape = down.end - down.start, across.end - across.start
                    core = across.core_start, down.core_start, across.core_end, down.core_end
                    origin = across.start, down.start
                    tile = Tile(*shape, self.network.strides, core, origin, scale, min_logit, min_size, max_size)
                    is_whole = shape == (height, width)
                    part = pixels if is_whole else pixels[..., down.start : down.end, across.start : across.end]
                    yield backend.candidates(backend.predict(plan, part), tile)
                covered = HANDOVER_MIN * scale
            if is_last:
                break
            pixels = backend.downsample(pixels)
            scale *= PATCH

    def _tiles(self, height: int, width: int) -> Iterator[tuple[Span, Span]]:
        """The halo covers all that a core's cells can see, so tiles give what the whole image would."""
        side = max(math.isqrt(TILE_PIXELS), TILE_PIXELS // min(height, width))

        def spans(length: int) -> Iterator[Span]:
            count = 1 if length <= side else math.ceil(length / max(CELL, side - 2 * self.halo))
            core = CELL * math.ceil(length / count / CELL)
            for first in range(0, length, core):
                start = max(0, first - self.halo)
                yield Span(start, min(length, first + core + self.halo), first - start, first + core - start)

        return itertools.product(spans(height), spans(width))

    def _plan(self, backend: Backend, device: torch.device) -> Any:
        """The folded weights in a back end's own form, made again if the network has been changed."""
        key = backend, device, sum([weight._version for weight in self._weights])
        if (plan := self._plans.get(key)) is None:
            with full_precision(device):
                plan = backend.prepare(self.network.folded())
            self._plans = {key: plan}
        return plan

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_plans": {}}


def _joined(parts: list[Candidates], device: torch.device) -> Candidates:
    if not any(map(len, parts[1:])):
        return parts[0] if parts else Candidates.none(device)
    return without_parts(Candidates.cat(parts))


def without_parts(found: Candidates) -> Candidates:
    """A fine level sees only a part of a huge face, and may take an eye or a tooth for a face."""
    is_huge = (found.scores > SURE_SCORE) & (longer_side(found.boxes) > HANDOVER_MAX)
    if not is_huge.any():
        return found
    all_huge = found[is_huge]
    for start in range(0, len(all_huge), 64):
        huge = all_huge[start : start + 64]
        is_weaker = (found.images[:, None] == huge.images) & (found.scores[:, None] < PART_SCORE * huge.scores)
        found = found[~(is_weaker & contains(huge.boxes, centres(found.boxes)[:, None])).any(1)]
    return found


def _logit(score: float) -> float:
    return -math.inf if score <= 0 else math.log(score / (1 - score))


def _batches(images: Sequence[Tensor] | Tensor, device: torch.device) -> Iterator[tuple[Sequence[int], Tensor]]:
    """Only images of one shape share a pass, since padding would change what a network sees at the edge."""
    groups = defaultdict(list)
    for index in range(len(images)):
        shape = images.shape[1:] if isinstance(images, Tensor) else images[index].shape
        groups[None if device.type == "cuda" else index, shape].append(index)  # a CPU gains nothing from a batch
    for (_, (_, height, width)), members in groups.items():
        most = max(1, min(2 * TILE_PIXELS // max(1, height * width), MAX_BATCH))
        for start in range(0, len(members), most):
            indices = members[start : start + most]
            if isinstance(images, Tensor):
                yield indices, send(images[indices[0] : indices[-1] + 1], device)
            elif len(indices) == 1:
                yield indices, send(images[indices[0]][None], device)
            else:
                yield indices, torch.stack([send(images[index], device) for index in indices])
