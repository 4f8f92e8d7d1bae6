"""A module for each family of file formats. Each has `pictures(file)`, which yields a `Picture` for each page."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import BinaryIO

from numpy import ndarray

from facedet_torch.errors import InputError
from facedet_torch.images.geometry import Orientation, Size


@dataclass(frozen=True)
class Picture:
    """One page, not yet decoded. The first three fields describe it upright."""

    size: Size
    decode: Callable[[int], ndarray]  # uint8 (H, W, 1 or 3); may be reduced by up to the given 1, 2, 4 or 8
    aspect: float = 1.0  # a pixel's width over its height
    tagged: Orientation = Orientation()  # what its orientation tag asks for, and `decode` does
    time: float | None = None  # of a video's frame, in seconds; NaN if it has no time stamp


class DamagedError(InputError):
    """Raised by a `decode` that could read only a part of its page."""

    def __init__(self, cause: object, rest: ndarray) -> None:
        super().__init__(f"damaged: {cause}")
        self.rest = rest  # the whole page, blank where it could not be read


def contents(file: BinaryIO) -> bytes:
    file.seek(0)
    return file.read()
