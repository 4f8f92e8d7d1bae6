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
from facedet_torch.fcn.decoding import MIN_VOTER_SCORE
from facedet_torch.fcn.gathering import Gathered, Pass, Shortlist, Slot
from facedet_torch.fcn.layers import CELL, Grid
from facedet_torch.fcn.network import Network
from facedet_torch.fcn.pyramid import tiles
from facedet_torch.fcn.sheets import Stack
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
        find = partial(self._find, backend, search, min_logit)
        if device.type == "cpu":  # which gains nothing from sharing a pass
            return [find([image]).faces for image in images]
        if not len(images):
            return []
        pixels = sum(map(math.prod, _shapes(images)))
        faces, counts = within_memory(partial(find, images), device, pixels)
        (faces,) = move_faces([faces], device)
        return list(map(Detections, *(column.split_with_sizes(counts) for column in vars(faces).values())))

    def _find(self, backend: Backend, search: Search, min_logit: float, images: Sequence[Tensor] | Tensor) -> Gathered:
        """The results lie on the host."""
        device = self.device
        plan = self._plan(backend, device)

        def run(pixels: Tensor, widths: Tensor | None, room: int) -> Shortlist:
            return backend.shortlist(backend.predict(plan, pixels, widths), min_logit, room)

        on_cpu = device.type == "cpu"
        if on_cpu:
            most_pixels = PASS_BYTES // self.bytes_a_pixel
        else:
            most_pixels = memory_budget() // (self.bytes_a_pixel + INPUT_BYTES)
        stacks = (
            Stack([Slot(index, tile) for index in indices], pixels)
            for indices, batch in _batches(images, device, most_pixels)
            for tile, pixels in tiles(batch, search, backend.downsample, self.halo, most_pixels)
        )
        strides = self.network.strides
        passes = _singly(stacks, run, strides) if on_cpu else sheets.scan(stacks, run, strides, most_pixels)
        return backend.gather(list(passes), _shapes(images), search)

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


def _singly(stacks: Iterable[Stack], run: sheets.Run, strides: tuple[int, ...]) -> Iterator[Pass]:
    """A pass for each tile. On a CPU, a shortlist has no spare room."""
    for slots, pixels in stacks:
        grid = Grid(pixels.shape[2], pixels.shape[3], strides)
        cells, predictions, _ = run(pixels, None, grid.cells)
        yield Pass(slots, [0], grid, cells, predictions)


def _logit(score: float) -> float:
    return -math.inf if score <= 0 else math.log(score / (1 - score))


def _shapes(images: Sequence[Tensor] | Tensor) -> list[tuple[int, int]]:
    """Each one's height and width."""
    if isinstance(images, Tensor):
        return [(images.shape[2], images.shape[3])] * len(images)
    return [(image.shape[1], image.shape[2]) for image in images]


def _batches(
    images: Sequence[Tensor] | Tensor, device: torch.device, most_pixels: int
) -> Iterator[tuple[Sequence[int], Tensor]]:
    """On the device. Images of one shape come together."""
    groups = defaultdict(list)
    shapes = [images.shape[1:]] * len(images) if isinstance(images, Tensor) else [image.shape for image in images]
    for index, shape in enumerate(shapes):
        groups[shape].append(index)
    for (_, height, width), members in groups.items():
        most = max(1, min(most_pixels // max(1, height * width), MAX_BATCH))
        for start in range(0, len(members), most):
            indices = members[start : start + most]
            if isinstance(images, Tensor):
                yield indices, send(images[indices[0] : indices[-1] + 1], device)
            elif len(indices) == 1:
                yield indices, send(images[indices[0]][None], device)
            else:
                yield indices, torch.stack([send(images[index], device) for index in indices])
