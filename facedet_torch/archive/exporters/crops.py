"""Each face, upright and aligned. Points are complex numbers, x + iy, so a similarity is z ↦ origin + slope · z."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from PIL import Image

from facedet_torch.archive.exporters.base import FolderFormat, PictureFile, Record
from facedet_torch.rows import Face

SIDE = 160  # pixels
# Where a crop shows the eyes, the nose and the mouth's corners, as shares of its side.
UPRIGHT = np.array([0.36 + 0.42j, 0.64 + 0.42j, 0.5 + 0.58j, 0.38 + 0.72j, 0.62 + 0.72j])
MIDDLE = 0.5 + 0.5j
BOX_MARGIN = 1.5  # a crop's side over the box's, for a model with no landmarks


def page(record: Record) -> Iterator[PictureFile]:
    for number, face in enumerate(record.row["faces"], 1):
        make = partial(aligned_crop, face=face, turn=record.row.get("turn", 0))
        yield PictureFile(f"{record.name}-face{number}.jpg", make)


def aligned_crop(image: Image.Image, face: Face, turn: int = 0) -> Image.Image:
    origin, slope = _similarity(face, turn)
    centre = origin + slope * MIDDLE
    reach = abs(slope)
    left = max(0, min(int(centre.real - reach), image.width - 1))
    top = max(0, min(int(centre.imag - reach), image.height - 1))
    side = math.ceil(2 * reach) + 1
    # A large face is averaged down first, since the transform only samples.
    factor = max(1, int(reach / SIDE))
    region = image.reduce(factor, (left, top, min(image.width, left + side), min(image.height, top + side)))
    slope = slope / SIDE / factor
    origin = (origin - complex(left, top)) / factor
    affine = slope.real, -slope.imag, origin.real, slope.imag, slope.real, origin.imag
    return region.transform((SIDE, SIDE), Image.Transform.AFFINE, affine, Image.Resampling.BICUBIC)


def _similarity(face: Face, turn: int) -> tuple[complex, complex]:
    """From the unit square to the page: the best fit to the landmarks, or else by the box and the page's turn."""
    if face["landmarks"]:
        points = np.array(face["landmarks"]) @ [1, 1j]
        centred = UPRIGHT - UPRIGHT.mean()
        slope = np.vdot(centred, points) / np.vdot(centred, centred)
        return points.mean() - slope * UPRIGHT.mean(), slope
    left, top, right, bottom = face["box"]
    slope = BOX_MARGIN * max(right - left, bottom - top) * 1j ** (turn // 90)
    return complex(left + right, top + bottom) / 2 - slope * MIDDLE, slope


FORMAT = FolderFormat("each face, upright and aligned", page)
