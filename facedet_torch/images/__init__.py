"""The one image reader. Everything past it is an upright uint8 tensor (C, H, W), grey or RGB."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

from facedet_torch.errors import InputError, brief
from facedet_torch.images.documents import Page, Source, is_source, name_of, pages
from facedet_torch.images.formats import pillow
from facedet_torch.images.geometry import check_size
from facedet_torch.images.pixels import from_array, from_tensor, to_grey, to_pillow, to_rgb, to_uint8
from facedet_torch.rows import RAW_SUFFIXES
from facedet_torch.structures import Sample

__all__ = ["Page", "check_size", "pages", "to_grey", "to_pillow", "to_rgb", "to_uint8"]
__all__ += ["SUFFIXES", "ImageLike", "as_pixels", "read_image", "read_pixels", "read_size", "sample_pixels"]

ImageLike = Source | Image.Image | np.ndarray | Tensor

# What a dataset's loader takes for an image. The reader itself goes by a file's content.
SUFFIXES = {
    *(".jpg", ".jpeg", ".png", ".tif", ".tiff", ".gif", ".webp", ".avif", ".bmp"),
    *(".pgm", ".ppm", ".pbm", ".pnm", ".jp2", ".j2k", ".heic", ".heif", ".jxl", ".pdf"),
    *RAW_SUFFIXES,
}


def read_image(path: Source, page: int = 0) -> Tensor:
    """Read a picture as its owner sees it: upright, with square pixels, and on white.

    Args:
        path: A file of any supported format, as a path, as bytes or open in binary. Its content tells which.
        page: The page or frame, counted from 0.

    Returns:
        RGB uint8 (3, H, W), on the CPU.

    Raises:
        InputError: The file is missing, damaged or too large, or has no such page.
    """
    return to_rgb(read_pixels(path, page))


def read_pixels(path: Source, page: int = 0) -> Tensor:
    """As `read_image`, but a grey file keeps its one channel."""
    with _opened(path, page) as found:
        return found.read()


def read_size(path: str | os.PathLike, page: int = 0) -> tuple[int, int]:
    """A page's upright width and height, from its header."""
    with _opened(path, page) as found:
        return found.size


@contextmanager
def _opened(path: Source, index: int) -> Iterator[Page]:
    with closing(pages(path)) as document:
        if not (page := next((page for page in document if page.index == index), None)):
            raise InputError(f"{name_of(path)} has no page {brief(index)}; the first is 0")
        yield page


def sample_pixels(sample: Sample) -> Tensor:
    return read_pixels(sample.image, sample.page) if isinstance(sample.image, Path) else sample.image()


def as_pixels(image: ImageLike) -> Tensor:
    """Any accepted image as uint8 (C, H, W), with C = 1 or 3. A tensor stays on its device."""
    if isinstance(image, np.ndarray):
        return from_array(image)
    if isinstance(image, Tensor):
        return from_tensor(image.detach())
    if isinstance(image, Image.Image):
        return from_array(pillow.to_array(image))
    if is_source(image):
        return read_pixels(image)
    raise InputError(
        f"an image is a path, bytes, a binary file, a PIL image, an array or a tensor, not {type(image).__name__}"
    )
