"""From a picture as it is stored to the picture as it is shown: its orientation, and its pixels' shape."""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from PIL import Image

from facedet_torch.errors import InputError

MAX_PIXELS = 1_000_000_000
ORIENTATION_TAG = 274
SQUARE = 1.02  # a pixel whose sides are within this ratio is square
MOST_STRETCH = 3  # past this ratio, the file's numbers are nonsense
PLACEHOLDER_DPI = 72  # what programs write where they do not know

Size = tuple[int, int]  # width and height


class Orientation(NamedTuple):
    """What makes a stored picture upright, in this order."""

    transpose: bool = False
    flip_down: bool = False
    flip_across: bool = False

    @staticmethod
    def from_tag(tag: object) -> "Orientation":
        """From EXIF's number, 1 to 8. Anything else leaves the picture as it is."""
        return Orientation(tag in (5, 6, 7, 8), tag in (3, 4, 7, 8), tag in (2, 3, 6, 7))

    def upright_size(self, size: Size) -> Size:
        return (size[1], size[0]) if self.transpose else size

    def upright_aspect(self, aspect: float) -> float:
        return 1 / aspect if self.transpose else aspect

    def stored_point(self, x: float, y: float) -> tuple[float, float]:
        """Where a point of the upright picture lies in the stored one. Both are in shares of the sides."""
        x = 1 - x if self.flip_across else x
        y = 1 - y if self.flip_down else y
        return (y, x) if self.transpose else (x, y)

    def apply(self, pixels: ndarray) -> ndarray:
        """For uint8 (H, W, C)."""
        if not any(self):
            return pixels
        # NumPy moves a pixel several times faster as one item than as three.
        items = np.ascontiguousarray(pixels).view(f"V{pixels.shape[2]}")
        if self.transpose:
            items = items.transpose(1, 0, 2)
        items = items[:: -1 if self.flip_down else 1, :: -1 if self.flip_across else 1]
        return items.copy().view(np.uint8)


def check_size(width: int, height: int) -> None:
    is_known = isinstance(width * height, int)  # and not a symbol of `torch.export`
    if is_known and width * height > MAX_PIXELS:
        raise InputError(f"{width}×{height} is past the limit of {MAX_PIXELS:,} pixels")


def pixel_aspect(across: float, down: float) -> float:
    """A pixel's width over its height, from the pixels in a unit of length each way."""
    if not (0 < across < math.inf and 0 < down < math.inf) or PLACEHOLDER_DPI in (round(across), round(down)):
        return 1.0
    aspect = float(down / across)
    return aspect if SQUARE < max(aspect, 1 / aspect) <= MOST_STRETCH else 1.0


def stretched_size(size: Size, aspect: float) -> Size:
    """With square pixels. One side grows, so that no detail is lost."""
    return round(size[0] * max(aspect, 1)), round(size[1] * max(1 / aspect, 1))


def stretch(pixels: ndarray, aspect: float) -> ndarray:
    """For uint8 (H, W, 1 or 3)."""
    if aspect == 1:
        return pixels
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return np.atleast_3d(np.array(image.resize(stretched_size(image.size, aspect), Image.Resampling.BICUBIC)))
