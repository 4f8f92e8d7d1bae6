"""Face windows cut by the eyes, and jittered copies of them."""

import math
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

from facedet_torch.images import sample_pixels, to_grey
from facedet_torch.structures import Sample
from facedet_torch.windows.pyramid import FINE

EYES_IN_BOX = torch.tensor([[0.28, 0.37], [0.72, 0.37]])  # where a label has no eyes


def eyes_of(sample: Sample) -> Tensor:
    """(N, 2, 2) for the faces that are not ignored."""
    corner, sides = sample.boxes[:, None, :2], (sample.boxes[:, 2:] - sample.boxes[:, :2])[:, None]
    eyes = torch.where(sample.eyes.isnan(), corner + EYES_IN_BOX * sides, sample.eyes)
    return eyes[~sample.ignored & (eyes[:, 0] != eyes[:, 1]).any(1)]


def face_crops(
    samples: Iterable[Sample], size: int, halo: int, variants: int = 1, tilt: float = 0, framing: float = 1
) -> Tensor:
    """(faces, variants, side, side) uint8 windows with their context; eyes at (¼, ¼) and (¾, ¼).

    The first variant is exact. The others are mirrored in turn, tilted by up to `tilt` degrees, and
    moved and scaled by as much as the scan's steps do. A `framing` above 1 takes in that much more round the face.
    """
    side = size + 2 * halo
    crops = [torch.zeros(0, variants, side, side, dtype=torch.uint8)]
    for sample in samples:
        grey = to_grey(sample_pixels(sample))
        crops += [_cut(grey, eyes, size, halo, framing * _jitter(variants, tilt))[None] for eyes in eyes_of(sample)]
    return torch.cat(crops)


def _jitter(variants: int, tilt: float) -> Tensor:
    """(variants, 2, 3) affine maps about the window's centre, in units of its side."""
    noise = torch.rand(variants, 4) * 2 - 1
    noise[0] = 0
    turn = torch.polar(1.12 ** noise[:, 0], math.radians(tilt) * noise[:, 1])
    mirror = 1 - 2 * (torch.arange(variants) % 2)
    shift = noise[:, 2:] * 0.04
    return torch.stack(
        [turn.real * mirror, -turn.imag, shift[:, 0], turn.imag * mirror, turn.real, shift[:, 1]], 1
    ).view(-1, 2, 3)


def _cut(grey: Tensor, eyes: Tensor, size: int, halo: int, jitter: Tensor) -> Tensor:
    from kornia.geometry.transform import remap

    across, down = (2 * (eyes[1] - eyes[0])).tolist()
    frame = torch.tensor([[across, -down], [down, across]])  # the window's axes in the image
    centre = eyes.mean(0) + frame[:, 1] / 4
    # Sampled at 60 px and then reduced, as a pyramid's levels are. Larger faces are first averaged down.
    fine = (size + 2 * halo) * FINE // size
    steps = (torch.arange(fine) + 0.5 - fine / 2) / FINE
    maps = frame @ jitter
    x, y = (
        maps[:, axis, 0, None, None] * steps
        + maps[:, axis, 1, None, None] * steps[:, None]
        + (maps[:, axis, 2, None, None] + centre[axis])
        for axis in (0, 1)
    )
    shrink = max(1, round(math.hypot(across, down) / FINE))
    image = F.avg_pool2d(grey[None, None].float(), shrink, ceil_mode=True)
    x, y = (axis.view(1, -1, fine) / shrink - 0.5 for axis in (x, y))
    crops = remap(image, x, y, padding_mode="border", align_corners=True).view(-1, 1, fine, fine)
    return F.avg_pool2d(crops, FINE // size)[:, 0].round().to(torch.uint8)
