"""GIF, WebP, AVIF, BMP, PGM/PPM, JPEG 2000 and animated PNG, whose structure Pillow reads; and Pillow's own images."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from numpy import ndarray
from PIL import Image, ImageFile, PngImagePlugin, UnidentifiedImageError

from facedet_torch.errors import InputError
from facedet_torch.images.depth import bands, to_eight_bits
from facedet_torch.images.formats import DamagedError, Picture, contents
from facedet_torch.images.geometry import ORIENTATION_TAG, Orientation, check_size, pixel_aspect
from facedet_torch.overrides import Overrides

FORMATS = ("GIF", "WEBP", "AVIF", "BMP", "PPM", "JPEG2000", "PNG", "TIFF")  # none of which runs a program
PHOTOMETRIC_TAG = 262
WHITE_IS_ZERO = 0
JPEG2000_SIZ = b"\xff\x4f\xff\x51"  # starts the codestream
JPEG2000_DEPTH = 42  # bytes from there to the first channel's bits, less one


def pictures(file: BinaryIO) -> Iterator[Picture]:
    image = open_image(file)
    for index in itertools.count():
        try:
            image.seek(index)
        except EOFError:
            return
        orientation = orientation_of(image)
        aspect = orientation.upright_aspect(aspect_of(image))
        yield Picture(orientation.upright_size(image.size), partial(_decode, image, file), aspect, orientation)


def open_image(file: BinaryIO) -> ImageFile.ImageFile:
    try:
        return Image.open(file, formats=FORMATS)
    except UnidentifiedImageError:
        raise InputError("its header is damaged, or of a kind that cannot be read") from None


def orientation_of(image: Image.Image) -> Orientation:
    """What is left to do once the picture is loaded. Pillow turns a TIFF itself."""
    if image.format == "TIFF":
        return Orientation()
    try:
        return Orientation.from_tag(Image.Image.getexif(image).get(ORIENTATION_TAG))  # PNG's own method would decode
    except Exception:  # broken EXIF raises many kinds, and the picture is none the worse
        return Orientation()


def aspect_of(image: Image.Image) -> float:
    densities = image.info.get("jfif_density") or image.info.get("dpi") or image.info.get("aspect") or (1, 1)
    return pixel_aspect(*densities)


def to_array(image: Image.Image) -> ndarray:
    """Upright uint8 (H, W, 1 or 3), from any mode."""
    check_size(*image.size)
    _load(image)
    if image.mode[0] in "IF":  # Pillow would clip these
        pixels = to_eight_bits(np.asarray(image))
        if image.mode != "F" and getattr(image, "tag_v2", {}).get(PHOTOMETRIC_TAG) == WHITE_IS_ZERO:
            pixels = ~pixels
        return orientation_of(image).apply(pixels)
    colours = "L" if image.mode in ("1", "L", "LA") else "RGB"
    mode = f"{colours}A" if image.has_transparency_data else colours
    pixels = np.empty((image.height, image.width, len(colours)), np.uint8)
    for rows in bands(image.height, image.width):
        box = 0, rows.start, image.width, min(rows.stop, image.height)
        band = image if box[2:] == image.size and not rows.start else image.crop(box)
        pixels[rows] = to_eight_bits(np.asarray(band if band.mode == mode else band.convert(mode)))
    return orientation_of(image).apply(pixels)


def read_or_salvage(image: ImageFile.ImageFile) -> ndarray:
    """As `to_array`. If the data breaks off, the error holds the rows before that."""
    can_salvage = image.tile and image.format != "TIFF"
    if can_salvage and image.tell() == 0:  # Pillow keeps what it has decoded only into memory that was there before
        image.im = Image.new(image.mode, image.size).im
    try:
        return to_array(image)
    except (OSError, SyntaxError) as error:
        if not can_salvage:
            raise InputError(f"damaged: {error}") from error
        image.tile = []
        raise DamagedError(error, to_array(image)) from error


def _decode(image: ImageFile.ImageFile, file: BinaryIO, _reduction: int) -> ndarray:
    """Pillow keeps only the upper byte of deep colour, and takes twice as long over the simplest files."""
    import imagecodecs

    if image.format == "PPM" and (image.tile[0].codec_name == "ppm" or image.tile[0][::3] == ("raw", "RGB")):
        return _pixmap(image, file)
    if image.format == "BMP" and image.tile[0].args[0] == "BGR":  # type: ignore[index]
        with suppress(imagecodecs.BmpError, ValueError):  # Pillow says what is wrong, and reads what is left
            return imagecodecs.bmp_decode(contents(file))
    if image.format == "JPEG2000" and _is_deep_jpeg2000(data := contents(file)):
        return to_eight_bits(imagecodecs.jpeg2k_decode(data, planar=False))
    if image.format == "WEBP" and not getattr(image, "is_animated", False):
        return orientation_of(image).apply(to_eight_bits(imagecodecs.webp_decode(contents(file))))
    return read_or_salvage(image)


def _pixmap(image: ImageFile.ImageFile, file: BinaryIO) -> ndarray:
    tile: Any = image.tile[0]
    white = 255 if tile.codec_name == "raw" else tile.args[-1]
    levels = np.zeros((image.height, image.width, len(image.getbands())), ">u2" if white > 255 else "u1")
    file.seek(tile.offset)
    is_whole = file.readinto(levels) == levels.nbytes  # type: ignore[attr-defined]
    pixels = to_eight_bits(levels, None if white == 65535 else white)
    if not is_whole:
        raise DamagedError("the file is truncated", pixels)
    return pixels


def _is_deep_jpeg2000(data: bytes) -> bool:
    start = data.find(JPEG2000_SIZ)
    return start >= 0 and data[start + JPEG2000_DEPTH] & 0x7F >= 8


def _load(image: Image.Image) -> None:
    """Knowing its path, Pillow maps an uncompressed TIFF into memory, and scrambles it if it has an orientation."""
    if isinstance(image, ImageFile.ImageFile) and image.format == "TIFF":
        name, image.filename = image.filename, ""
        try:
            image.load()
        finally:
            image.filename = name
    image.load()


# Pillow's own limits are 179 megapixels, and 1 MB of XMP.
lifted_limits = Overrides((Image, "MAX_IMAGE_PIXELS", None), (PngImagePlugin, "MAX_TEXT_CHUNK", 2**26))
