"""The one image reader. Everything past it is an upright uint8 tensor (C, H, W), grey or RGB."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from facedet_torch.errors import InputError
from facedet_torch.structures import Sample

ImageLike = str | os.PathLike | Image.Image | np.ndarray | Tensor

MAX_PIXELS = 1_000_000_000
SUFFIXES = {
    *(".jpg", ".jpeg", ".png", ".tif", ".tiff", ".gif", ".webp", ".avif", ".bmp"),
    *(".pgm", ".ppm", ".pbm", ".pnm", ".jp2", ".j2k"),
}
ORIENTATION_TAG, PHOTOMETRIC_TAG, WHITE_IS_ZERO = 274, 262, 0


def read_image(path: str | os.PathLike, page: int = 0) -> Tensor:
    """One page of an image file as an upright RGB uint8 tensor (3, H, W)."""
    return to_rgb(read_pixels(path, page))


def read_pixels(path: str | os.PathLike, page: int = 0) -> Tensor:
    """As `read_image`, but a grey file keeps its one channel."""
    with _opened(path) as image:
        image.seek(page)
        ImageOps.exif_transpose(image, in_place=True)
        return _from_pillow(image)


def read_size(path: str | os.PathLike) -> tuple[int, int]:
    """The upright width and height, without decoding where the format allows."""
    with _opened(path) as image:
        turned = image.getexif().get(ORIENTATION_TAG, 1) in (5, 6, 7, 8) and image.format != "TIFF"
        return (image.height, image.width) if turned else image.size  # TIFF's size is upright already


def sample_pixels(sample: Sample) -> Tensor:
    return read_pixels(sample.image) if isinstance(sample.image, Path) else sample.image()


def as_pixels(image: ImageLike) -> Tensor:
    """Any accepted image as uint8 (C, H, W), with C = 1 or 3. A tensor stays on its device."""
    if isinstance(image, str | os.PathLike):
        return read_pixels(image)
    if isinstance(image, Image.Image):
        upright = ImageOps.exif_transpose(image) if image.getexif().get(ORIENTATION_TAG, 1) != 1 else image
        return _from_pillow(upright, _is_negative(image))
    if isinstance(image, np.ndarray):
        return _from_array(image)
    if isinstance(image, Tensor):
        return _from_tensor(image.detach())
    raise InputError(f"an image is a path, a PIL image, an array or a tensor, not {type(image).__name__}")


def to_rgb(pixels: Tensor) -> Tensor:
    return pixels if len(pixels) == 3 else pixels.repeat(3, 1, 1)


def to_grey(pixels: Tensor) -> Tensor:
    """(H, W) uint8 luma, in the integers that Pillow uses, so that every device agrees."""
    if len(pixels) == 1:
        return pixels[0].contiguous()
    grey = torch.empty(pixels.shape[1:], dtype=torch.uint8, device=pixels.device)
    rows = max(1, 2**20 // max(1, pixels.shape[2]))  # in bands: the int32 copy is twelve bytes a pixel
    for band, out in zip(pixels.split(rows, 1), grey.split(rows), strict=True):
        red, green, blue = band.int()
        out.copy_((19595 * red + 38470 * green + 7471 * blue + 32768) >> 16)
    return grey


class _PillowLimit:
    """Lifts Pillow's process-wide limit of 179 megapixels for as long as any thread is in our reader."""

    lock = threading.Lock()
    readers = 0
    saved: int | None = None

    def __enter__(self) -> None:
        with self.lock:
            if not self.readers:
                self.saved, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
            self.readers += 1

    def __exit__(self, *exception: object) -> None:
        with self.lock:
            self.readers -= 1
            if not self.readers:
                Image.MAX_IMAGE_PIXELS = self.saved


_without_pillow_limit = _PillowLimit()


@contextmanager
def _opened(path: str | os.PathLike) -> Iterator[Image.Image]:
    try:
        # Given a path, Pillow maps an uncompressed TIFF and scrambles it if it has an orientation.
        with Path(path).open("rb") as file, _without_pillow_limit, Image.open(file) as image:
            check_size(*image.size)
            yield image
    except UnidentifiedImageError:
        raise InputError(f"cannot read {path}: not an image in a known format") from None
    except Exception as error:  # decoders raise many kinds on damaged files
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"{width}×{height} is past the limit of {MAX_PIXELS:,} pixels")


def _is_negative(image: Image.Image) -> bool:
    return getattr(image, "tag_v2", {}).get(PHOTOMETRIC_TAG) == WHITE_IS_ZERO


def _from_pillow(image: Image.Image, negative: bool = False) -> Tensor:
    if image.mode[0] in "IF":  # Pillow would clip these, and leaves white-is-zero as it is stored
        levels = _deep_to_uint8(np.asarray(image))
        return torch.from_numpy(255 - levels if negative or _is_negative(image) else levels)[None]
    if image.has_transparency_data:
        return _from_array(np.array(image.convert("RGBA")))
    mode = "L" if image.mode in ("1", "L") else "RGB"
    return _from_array(np.array(image if image.mode == mode else image.convert(mode)))


def _deep_to_uint8(levels: np.ndarray) -> np.ndarray:
    """Scanners store 10, 12 or 14 bits in 16, so white is the first usual depth that holds the data."""
    peak = float(np.nanmax(levels, initial=0))
    whites = [2.0**bits - 1 for bits in (8, 10, 12, 14, 16, 32)]
    if levels.dtype.kind == "f" and peak < 2:  # 0 to 1, with room for overshoot
        whites = [1.0]
    white = next((white for white in whites if peak <= white), whites[-1])
    out = np.empty(levels.shape, np.uint8)
    for top in range(0, len(levels), 256):
        band = np.nan_to_num(levels[top : top + 256].astype(np.float32)) * (255 / white)
        out[top : top + 256] = band.round().clip(0, 255)
    return out


def _from_array(array: np.ndarray) -> Tensor:
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim != 3 or not 1 <= array.shape[2] <= 4:
        raise InputError(f"an image array is (H, W) or (H, W, C) with up to 4 channels, not {array.shape}")
    if array.dtype.kind == "u" and array.itemsize == 2:
        array = _deep_to_uint8(array)
    if array.dtype != np.uint8 and array.dtype.kind != "f":
        raise InputError(f"an image is uint8, uint16 or float, not {array.dtype}")
    array = np.require(array, array.dtype.newbyteorder("="), ["C", "W"])
    return _from_tensor(torch.from_numpy(array).permute(2, 0, 1))


def _from_tensor(pixels: Tensor) -> Tensor:
    if pixels.ndim == 2:
        pixels = pixels[None]
    if pixels.ndim != 3 or not 1 <= len(pixels) <= 4:
        raise InputError(f"an image tensor is (C, H, W) with up to 4 channels, not {tuple(pixels.shape)}")
    check_size(pixels.shape[2], pixels.shape[1])
    pixels = to_uint8(pixels)
    if len(pixels) in (2, 4):  # on white, since ink on a clear ground would otherwise be all black
        flat = torch.empty_like(pixels[:-1])
        for band, out in zip(pixels.split(256, 1), flat.split(256, 1), strict=True):
            out.copy_(255 - ((255 - band[:-1]).int() * band[-1] + 127) // 255)
        return flat
    return pixels


def to_uint8(pixels: Tensor) -> Tensor:
    if pixels.dtype == torch.uint8:
        return pixels
    if pixels.dtype == torch.uint16:
        return torch.from_numpy(_deep_to_uint8(pixels.cpu().numpy())).to(pixels.device)
    if not pixels.is_floating_point():
        raise InputError(f"an image is uint8, uint16 or float, not {pixels.dtype}")
    low, high = map(float, pixels.aminmax()) if pixels.numel() else (0.0, 0.0)
    if not -0.5 / 255 < low <= high < 255.5 / 255:
        raise InputError(f"a float image runs from 0 to 1, and this one from {low:g} to {high:g}")
    return (pixels.float() * 255).round_().to(torch.uint8)
