"""Camera RAW, developed by LibRaw with the camera's white balance. The preview inside is never used."""

from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO

from numpy import ndarray

from facedet_torch.errors import InputError, require
from facedet_torch.images.formats import Picture
from facedet_torch.images.geometry import Orientation

SRGB_CURVE = 2.4, 12.92  # its power, and its slope at black
MIRRORED, FLIPPED, TRANSPOSED = 1, 2, 4  # the bits of LibRaw's `flip`, which mirrors and flips before it transposes


def pictures(file: BinaryIO) -> Iterator[Picture]:
    rawpy = require("rawpy", "camera RAW", "raw")
    file.seek(0)
    try:
        with rawpy.imread(file) as sensor:
            sizes = sensor.sizes
            tagged = _orientation(sizes.flip)
            yield Picture(tagged.upright_size((sizes.width, sizes.height)), partial(_develop, rawpy, sensor), 1, tagged)
    except rawpy.LibRawError as error:
        raise _explained(error) from error


def _orientation(flip: int) -> Orientation:
    mirrored, flipped = bool(flip & MIRRORED), bool(flip & FLIPPED)
    return Orientation(True, mirrored, flipped) if flip & TRANSPOSED else Orientation(False, flipped, mirrored)


def _develop(rawpy: Any, sensor: Any, reduction: int) -> ndarray:
    try:
        return sensor.postprocess(
            demosaic_algorithm=rawpy.DemosaicAlgorithm.PPG,
            half_size=reduction > 1,
            use_camera_wb=True,
            gamma=SRGB_CURVE,
        )
    except rawpy.LibRawError as error:
        raise _explained(error) from error


def _explained(error: Exception) -> InputError:
    cause = error.args[0].decode() if error.args and isinstance(error.args[0], bytes) else error
    return InputError(f"LibRaw cannot develop this RAW file: {cause}")
