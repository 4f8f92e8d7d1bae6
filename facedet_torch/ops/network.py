"""Running a trained fully convolutional detector: the plain torch version of the `network` modules of `kernels`.

The network is a list of convolutions. Each cell of its three output maps predicts, in 16 numbers, a
score's logit, a box's centre and log size, and five landmarks. Faces pass between the steps here as
rows of 16: the image's index in the batch, the score, x1 y1 x2 y2, and five x y.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from facedet_torch.devices import full_precision
from facedet_torch.ops.boxes import iou, suppress

STRIDES = (8, 16, 32)
OUTPUTS = 16
PATCH = 4  # the first layer's kernel and stride, and the factor between pyramid levels
BOX_UNIT = 3.0  # strides: the side of a box whose log size is 0
GREY, CONTRAST = 128, 64  # the network sees (pixel - GREY) / CONTRAST
OVERLAP = 0.45  # past this, two boxes are of one face
VOTER = 0.1  # the score from which a candidate has a say in where a face lies
OWN_VOTE = 0.01  # keeps a face with no voters where it is


@dataclass(frozen=True)
class Wiring:
    """One convolution. Layers are named by their index; the image is -1."""

    source: int
    channels: int
    kernel: int
    step: int = 1
    coarser: int | None = None  # a layer of half the size, enlarged and added
    relu: bool = True

    @property
    def padding(self) -> int:
        return 1 if self.kernel == 3 else 0


class Layer(NamedTuple):
    wiring: Wiring
    weight: Tensor
    bias: Tensor


class View(NamedTuple):
    """Which of a tile's predictions count, and how they map to the whole image."""

    logit: float  # the least
    core: tuple[int, int, int, int]  # x1 y1 x2 y2 in the tile: the cells that are its own
    sizes: tuple[float, float]  # the range of a box's longer side, in the tile's pixels
    origin: tuple[int, int]  # the tile's x and y on its level
    scale: int  # image pixels for each of the level's


def prepare(layers: Sequence[Layer]) -> Sequence[Layer]:
    """Whatever `predict` wants of the weights. The last three layers are the outputs."""
    return layers


def last_readers(layers: Sequence[Layer]) -> dict[int | None, int]:
    """For each layer that is read, the last layer to read it. After that, its map's memory is free."""
    return {k: n for n, layer in enumerate(layers) for k in (layer.wiring.source, layer.wiring.coarser)}


def normalised(pixels: Tensor) -> Tensor:
    """(B, C, H, W) grey levels as the network's input: RGB, padded to whole patches."""
    padded = F.pad(pixels, (0, -pixels.shape[3] % PATCH, 0, -pixels.shape[2] % PATCH), value=GREY)
    return padded.expand(-1, 3, -1, -1).to(torch.float32, memory_format=torch.channels_last).sub_(GREY).div_(CONTRAST)


def finish_layer(wiring: Wiring, sums: Tensor, maps: Sequence[Tensor]) -> Tensor:
    if wiring.coarser is not None:
        sums = sums + F.interpolate(maps[wiring.coarser], scale_factor=2)[..., : sums.shape[2], : sums.shape[3]]
    return sums.relu_() if wiring.relu else sums


def flattened(maps: Sequence[Tensor]) -> Tensor:
    return torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in maps[-len(STRIDES) :]], 1)


def predict(layers: Sequence[Layer], pixels: Tensor) -> Tensor:
    """(B, cells, 16) for uint8 (B, C, H, W). Cells run row by row, finest map first."""
    maps: list[Tensor] = []
    with full_precision(pixels.device):
        for wiring, weight, bias in layers:
            source = maps[wiring.source] if maps else normalised(pixels)
            maps.append(finish_layer(wiring, F.conv2d(source, weight, bias, wiring.step, wiring.padding), maps))
    return flattened(maps)


def map_shapes(height: int, width: int) -> list[tuple[int, int]]:
    return [(math.ceil(height / stride), math.ceil(width / stride)) for stride in STRIDES]


@lru_cache(maxsize=8)
def anchors(height: int, width: int, device: torch.device | None = None) -> Tensor:
    """(cells, 3): the x and y of each cell's centre, and its stride."""
    parts = []
    with torch.inference_mode(False):  # training may get this same tensor later
        for stride, shape in zip(STRIDES, map_shapes(height, width), strict=True):
            y, x = torch.meshgrid([(torch.arange(side, device=device) + 0.5) * stride for side in shape], indexing="ij")
            parts.append(torch.stack([x, y, torch.full_like(x, stride)], 2).flatten(0, 1))
        return torch.cat(parts)


def decode(predictions: Tensor, anchor: Tensor) -> tuple[Tensor, Tensor]:
    """Boxes (..., 4) and landmarks (..., 5, 2) from (..., 16) predictions and their anchors."""
    place, stride = anchor[..., :2], anchor[..., 2:]
    centre = place + predictions[..., 1:3] * stride
    reach = predictions[..., 3:5].clamp(max=4).exp() * (stride * (BOX_UNIT / 2))
    landmarks = place[..., None, :] + predictions[..., 5:15].unflatten(-1, (5, 2)) * stride[..., None]
    return torch.cat([centre - reach, centre + reach], -1), landmarks


def candidates(predictions: Tensor, height: int, width: int, view: View) -> Tensor:
    """The rows of the faces that a batch of tiles predicts."""
    image, cell = (predictions[..., 0] > view.logit).nonzero().T
    chosen, anchor = predictions[image, cell].float(), anchors(height, width, cell.device)[cell]
    boxes, landmarks = decode(chosen, anchor)
    size = (boxes[:, 2:] - boxes[:, :2]).amax(1)
    (left, top, right, bottom), x, y = view.core, anchor[:, 0], anchor[:, 1]
    counts = (x >= left) & (x < right) & (y >= top) & (y < bottom) & (size >= view.sizes[0]) & (size <= view.sizes[1])
    points = torch.cat([boxes, landmarks.flatten(1)], 1)
    points[:, 0::2] += view.origin[0]
    points[:, 1::2] += view.origin[1]
    return torch.cat([image[:, None], chosen[:, :1].sigmoid(), points * view.scale], 1)[counts]


def select(rows: Tensor, height: int, width: int, threshold: float, limit: int, images: int) -> list[Tensor]:
    """For each image, its faces: clipped to it, best first, and each merged with the candidates that overlap it."""
    rows[:, 2:6:2].clamp_(0, width)
    rows[:, 3:6:2].clamp_(0, height)
    rows = rows[(rows[:, 4:6] > rows[:, 2:4]).all(1)]
    rows = rows[rows[:, 1].argsort(descending=True, stable=True)]
    faces, voters = rows[rows[:, 1] > threshold], rows[rows[:, 1] > VOTER]
    # Side by side, the images need only one pass. Doubles keep the shifted corners exact.
    boxes = faces[:, 2:6] if images == 1 else faces[:, 2:6].double() + faces[:, :1].double() * (width + 1)
    faces = faces[suppress(boxes, OVERLAP, limit if images == 1 else len(faces))]
    faces, voters = (part[part[:, 0].argsort(stable=True)] for part in (faces, voters))
    if len(faces) and len(voters):
        _vote(faces, voters)
    counts = faces[:, 0].long().bincount(minlength=images).tolist()
    return [own if len(own) <= limit else own[:limit] for own in faces.split(counts)]


def _vote(faces: Tensor, voters: Tensor) -> None:
    """Move each face to the weighted mean of its image's voters. Both are sorted by image.

    A weight rises from zero with the score and the overlap, so that no rounding error can make a face jump.
    """
    owners = voters[:, 0].contiguous(), faces[:, 0].contiguous()
    firsts, ends = torch.searchsorted(*owners), torch.searchsorted(*owners, right=True)
    steps = torch.arange(int((ends - firsts).max()), device=faces.device)
    for part, first, end in zip(*(t.split(2**21 // (len(steps) + 1) + 1) for t in (faces, firsts, ends)), strict=True):
        index = first[:, None] + steps
        others, own = voters[index.clamp(max=len(voters) - 1)], part[:, None]
        closeness = (iou(own[..., 2:6], others[..., 2:6]) - OVERLAP).clamp(min=0)
        weights = ((others[..., 1] - VOTER) * closeness * (index < end[:, None]))[..., None]
        part[:, 2:] += (weights * (others[..., 2:] - own[..., 2:])).sum(1) / (weights.sum(1) + OWN_VOTE)


def shrink(pixels: Tensor) -> Tensor:
    """The next pyramid level of uint8 (B, C, H, W): rounded means of whole patches."""
    height, width = (side // PATCH for side in pixels.shape[2:])
    rows = max(1, 2**24 // max(1, pixels[:, :, :PATCH].numel())) * PATCH
    bands = pixels[..., : height * PATCH, : width * PATCH].split(rows, 2)
    return torch.cat([(F.avg_pool2d(band.float(), PATCH) + 0.5).to(torch.uint8) for band in bands], 2)
