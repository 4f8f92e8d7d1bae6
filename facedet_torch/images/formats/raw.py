"""Camera RAW, developed by LibRaw with the camera's white balance. The preview inside is never used."""

from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO

from numpy import ndarray

from facedet_torch.errors import InputError, require
from facedet_torch.images.formats import Picture

SRGB_CURVE = 2.4, 12.92  # its power, and its slope at black
TRANSPOSED = 4  # the bit of LibRaw's `flip`


def pictures(file: BinaryIO) -> Iterator[Picture]:
    rawpy = require("rawpy", "camera RAW", "raw")
    file.seek(0)
    try:
        with rawpy.imread(file) as sensor:
            sizes = sensor.sizes
            size = (sizes.height, sizes.width) if sizes.flip & TRANSPOSED else (sizes.width, sizes.height)
            yield Picture(size, partial(_develop, rawpy, sensor))
    except rawpy.LibRawError as error:
        raise _explained(error) from error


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
