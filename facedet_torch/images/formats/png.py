"""PNG, by libpng, which keeps all 16 bits and passes over flaws in chunks that hold no pixels."""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import BinaryIO

import imagecodecs
from numpy import ndarray
from PIL import Image

from facedet_torch.errors import InputError
from facedet_torch.images.depth import to_eight_bits
from facedet_torch.images.formats import DamagedError, Picture, contents, pillow
from facedet_torch.images.geometry import Orientation, pixel_aspect

SIGNATURE = 8  # bytes
DESCRIPTIVE = {b"IHDR", b"pHYs", b"eXIf", b"acTL"}
TEXT = {b"tEXt", b"zTXt", b"iTXt"}


def pictures(file: BinaryIO) -> Iterator[Picture]:
    chunks = dict(_chunks(file))
    if b"acTL" in chunks:  # an animation
        yield from pillow.pictures(file)
        return
    if len(chunks.get(b"IHDR", b"")) < 8:
        raise InputError("its header is damaged")
    width, height = struct.unpack_from(">II", chunks[b"IHDR"])
    aspect = pixel_aspect(*struct.unpack_from(">II", chunks.get(b"pHYs", b"").ljust(8, b"\0")))
    orientation = _orientation(file, chunks)
    decode = partial(_decode, file, orientation)
    yield Picture(orientation.upright_size((width, height)), decode, orientation.upright_aspect(aspect), orientation)


def _chunks(file: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    """Each chunk's kind, and its data if that describes the picture. EXIF may come after the pixels."""
    file.seek(SIGNATURE)
    while len(head := file.read(8)) == 8 and (kind := head[4:]).isalpha() and kind != b"IEND":
        length = int.from_bytes(head[:4])
        data = file.read(min(length, 2**24)) if kind in DESCRIPTIVE else b""
        file.seek(length - len(data) + 4, os.SEEK_CUR)
        yield kind, data


def _orientation(file: BinaryIO, chunks: dict[bytes, bytes]) -> Orientation:
    described = Image.Image()
    if b"eXIf" in chunks:
        described.info["exif"] = chunks[b"eXIf"]
    elif TEXT & chunks.keys():  # older programs keep the tag in a text
        with suppress(ValueError, OSError):
            described = pillow.open_image(file)
    return pillow.orientation_of(described)


def _decode(file: BinaryIO, orientation: Orientation, _reduction: int) -> ndarray:
    try:
        levels = imagecodecs.png_decode(contents(file))
    except imagecodecs.PngError as error:
        raise DamagedError(error, pillow.read_or_salvage(pillow.open_image(file))) from error
    return orientation.apply(to_eight_bits(levels))
