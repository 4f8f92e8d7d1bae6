"""The plain torch path as `torch.export` traces it: the same steps, with the pyramid's loop unrolled."""

import math
from collections.abc import Sequence
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx.experimental import _config as symbolic

from facedet_torch.fcn import reference
from facedet_torch.fcn.decoding import Candidates, candidates, hits, merged, select
from facedet_torch.fcn.layers import PATCH, Grid, Layer, output_strides
from facedet_torch.fcn.pyramid import HANDOVER_MAX, HANDOVER_MIN, Tile, is_last_level
from facedet_torch.structures import Detections

LEVELS = 3  # all that an image of up to 6,400 px has. In a larger one, the last takes the faces of every larger size


@symbolic.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]  # or the graph would refuse maps of one cell
def detect(layers: Sequence[Layer], image: Tensor, min_logit: float, threshold: float, limit: int) -> Detections:
    """For uint8 (C, H, W). Every level runs, and those that this size of image lacks count for nothing."""
    strides = output_strides(layer.spec for layer in layers)
    pixels = image[None]
    exists = torch.ones((), dtype=torch.bool, device=image.device)
    found = []
    for level in range(LEVELS):
        if level:
            pixels = reference.downsample(_at_least_a_patch(pixels), PATCH)
        height, width = pixels.shape[2:]
        is_last = is_last_level(_as_tensor(height, image), _as_tensor(width, image)) | (level == LEVELS - 1)
        max_size = torch.where(exists, torch.where(is_last, math.inf, HANDOVER_MAX), -1)
        min_size = HANDOVER_MIN / PATCH if level else 0
        tile = Tile((0, 0, math.inf, math.inf), (0, 0), PATCH**level, min_size, max_size)  # type: ignore[arg-type]
        predictions = reference.predict(layers, pixels)[0]
        found.append(candidates(hits(predictions, Grid(height, width, strides), min_logit), tile))
        torch._check(found[-1].count < 2**31)  # or the bound on all the levels' would overflow
        exists = exists & ~is_last
    return select(merged(found[0], Candidates.cat(found[1:]), 1), image.shape[1], image.shape[2], threshold, limit)


def _as_tensor(side: int, like: Tensor) -> Tensor:
    return torch.full((), side, dtype=torch.int64, device=like.device)


def _at_least_a_patch(pixels: Tensor) -> Tensor:
    """Convolutions refuse an empty level."""
    below, right = (cast(int, torch.sym_max(PATCH, side) - side) for side in pixels.shape[2:])
    return F.pad(pixels, (0, right, 0, below))
