"""HEIC, by libheif. The primary picture is the first page."""

from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from numpy import ndarray
from PIL import Image

from facedet_torch.errors import require
from facedet_torch.images.depth import to_eight_bits
from facedet_torch.images.formats import Picture, pillow
from facedet_torch.images.geometry import Orientation, pixel_aspect


def pictures(file: BinaryIO) -> Iterator[Picture]:
    container = require("pillow_heif", "HEIC", "heic").open_heif(file)
    for image in sorted(container, key=lambda image: not image.info["primary"]):
        orientation = _orientation(image)
        wide, tall = image.info.get("pixel_aspect_ratio", (1, 1))
        aspect = orientation.upright_aspect(pixel_aspect(tall, wide))
        yield Picture(
            orientation.upright_size(image.size), partial(_decode, image, orientation), aspect, _tagged(image)
        )


def _orientation(image: Any) -> Orientation:
    """libheif applies the container's own turn and mirror, which EXIF then only repeats. Some files have EXIF alone."""
    steps = image._c_image.transformations
    if any(kind == "imir" or (kind == "irot" and values[0]) for kind, *values in steps):
        return Orientation()
    return _tagged(image)


def _tagged(image: Any) -> Orientation:
    described = Image.Image()
    described.info = {key: image.info[key] for key in ("exif", "xmp") if image.info.get(key)}
    return pillow.orientation_of(described)


def _decode(image: Any, orientation: Orientation, _reduction: int) -> ndarray:
    levels = np.array(image)[:, : image.size[0]]  # rows may be padded
    return orientation.apply(to_eight_bits(levels, premultiplied=image.premultiplied_alpha))
