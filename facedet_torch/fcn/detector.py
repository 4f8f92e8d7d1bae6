"""A small fully convolutional network, over a pyramid with a factor of four."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from facedet_torch.detector import Detector, Search, move_faces
from facedet_torch.devices import full_precision, memory_budget, send, within_memory
from facedet_torch.errors import InputError
from facedet_torch.fcn import sheets
from facedet_torch.fcn.backend import Backend, choose_backend
from facedet_torch.fcn.decoding import MIN_VOTER_SCORE, Candidates, Hits, merged
from facedet_torch.fcn.layers import CELL, Grid
from facedet_torch.fcn.network import Network
from facedet_torch.fcn.pyramid import Tile, tiles
from facedet_torch.fcn.sheets import Slot, Stack
from facedet_torch.structures import Detections

PASS_BYTES = 2**29  # that the network's maps may take at a time on a CPU
INPUT_BYTES = 32  # on a GPU, for a pixel as floats and for those of the other passes that share a wait
MAX_BATCH = 4096  # images


class FCN(Detector):
    lowest_threshold = 0.02

    def __init__(self, network: Network, threshold: float = 0.5, backend: str = "auto", name: str = "fcn") -> None:
        super().__init__()
        self.name = name
        self.network = network
        self.threshold = threshold
        self.backend = backend
        self.halo = CELL * math.ceil(network.reach / CELL)
        self.bytes_a_pixel = network.arguments["widths"][0]  # roughly: four float32 maps at stride 4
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
        min_logit = _logit(min(search.threshold, MIN_VOTER_SCORE))
        if torch.compiler.is_exporting():
            if search.min_size or search.max_size < math.inf:
                raise InputError("an exported detector takes no min_size or max_size; filter its boxes instead")
            from facedet_torch.fcn import graph

            layers = self.network.folded()
            return [graph.detect(layers, image, min_logit, search.threshold, search.max_faces) for image in images]
        backend = choose_backend(self.backend, device)
        find = partial(self._find, backend, images, search, min_logit)
        if device.type == "cpu":
            return find()
        pixels = sum(math.prod(_shape(images, index)[1:]) for index in range(len(images)))
        return move_faces(within_memory(find, device, pixels), device)

    def _find(
        self, backend: Backend, images: Sequence[Tensor] | Tensor, search: Search, min_logit: float
    ) -> list[Detections]:
        """The results lie on the host."""
        device = self.device
        if device.type == "cpu":
            most_pixels = PASS_BYTES // self.bytes_a_pixel
        else:
            most_pixels = memory_budget() // (self.bytes_a_pixel + INPUT_BYTES)
        stacks = (
            Stack([Slot(index, tile) for index in indices], pixels)
            for indices, batch in _batches(images, device, most_pixels)
            for tile, pixels in tiles(batch, search, backend.downsample, self.halo, most_pixels)
        )
        predict = partial(backend.predict, self._plan(backend, device))
        if device.type == "cpu":
            scanned = self._scan(backend, stacks, predict, min_logit)
        else:
            scanned = sheets.scan(stacks, predict, self.network.strides, min_logit, most_pixels)
        found: list[list[tuple[Tile, Candidates]]] = [[] for _ in range(len(images))]
        for (index, tile), hits in scanned:
            found[index].append((tile, backend.candidates(hits, tile)))
        return [
            backend.select(_joined(parts), *_shape(images, index)[1:], search.threshold, search.max_faces)
            for index, parts in enumerate(found)
        ]

    def _scan(
        self, backend: Backend, stacks: Iterable[Stack], predict: sheets.Predict, min_logit: float
    ) -> Iterator[tuple[Slot, Hits]]:
        """On a CPU, which gains nothing from sharing a pass."""
        for (slot,), pixels in stacks:
            grid = Grid(pixels.shape[2], pixels.shape[3], self.network.strides)
            yield slot, backend.hits(predict(pixels, None)[0], grid, min_logit)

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


def _joined(parts: list[tuple[Tile, Candidates]]) -> Candidates:
    """From each tile's."""
    finest = min((tile.scale for tile, _ in parts), default=1)
    fine = Candidates.cat([found for tile, found in parts if tile.scale == finest])
    coarse = [found for tile, found in parts if tile.scale > finest and found.count]
    return merged(fine, Candidates.cat(coarse), finest) if coarse else fine


def _logit(score: float) -> float:
    return -math.inf if score <= 0 else math.log(score / (1 - score))


def _shape(images: Sequence[Tensor] | Tensor, index: int) -> tuple[int, int, int]:
    channels, height, width = images.shape[1:] if isinstance(images, Tensor) else images[index].shape
    return channels, height, width


def _batches(
    images: Sequence[Tensor] | Tensor, device: torch.device, most_pixels: int
) -> Iterator[tuple[Sequence[int], Tensor]]:
    """On the device. On a GPU, images of one shape come together."""
    groups = defaultdict(list)
    for index in range(len(images)):
        groups[index if device.type == "cpu" else None, _shape(images, index)].append(index)
    for (_, (_, height, width)), members in groups.items():
        most = max(1, min(most_pixels // max(1, height * width), MAX_BATCH))
        for start in range(0, len(members), most):
            indices = members[start : start + most]
            if isinstance(images, Tensor):
                yield indices, send(images[indices[0] : indices[-1] + 1], device)
            elif len(indices) == 1:
                yield indices, send(images[indices[0]][None], device)
            else:
                yield indices, torch.stack([send(images[index], device) for index in indices])
