"""Pictures in memory, of any depth and colour model, as uint8 tensors (C, H, W)."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from PIL import Image, ImageFile
from torch import Tensor

from facedet_torch.errors import InputError

MAX_PIXELS = 1_000_000_000
BAND = 2**22  # pixels converted at a time, so that a large scan is never held in a wider type
ORIENTATION_TAG, PHOTOMETRIC_TAG, WHITE_IS_ZERO = 274, 262, 0
# For each orientation tag: whether to transpose the stored picture, then flip it down and across.
ORIENTATIONS = {2: (0, 0, 1), 3: (0, 1, 1), 4: (0, 1, 0), 5: (1, 0, 0), 6: (1, 0, 1), 7: (1, 1, 1), 8: (1, 1, 0)}


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"{width}×{height} is past the limit of {MAX_PIXELS:,} pixels")


def to_rgb(pixels: Tensor) -> Tensor:
    return pixels if len(pixels) == 3 else pixels.repeat(3, 1, 1)


def to_grey(pixels: Tensor) -> Tensor:
    """(H, W) uint8 luma, in the integers that Pillow uses, so that every device agrees."""
    if len(pixels) == 1:
        return pixels[0].contiguous()
    grey = pixels.new_empty(pixels.shape[1:])
    for rows in _bands(*grey.shape):
        red, green, blue = pixels[:, rows]
        grey[rows] = red.int().mul_(19595).add_(green.int(), alpha=38470).add_(blue.int(), alpha=7471).add_(32768) >> 16
    return grey


def to_pillow(pixels: Tensor) -> Image.Image:
    return Image.fromarray((pixels[0] if len(pixels) == 1 else pixels.permute(1, 2, 0)).cpu().numpy())


def orientation(image: Image.Image) -> tuple[int, int, int]:
    """What is left to do once the picture is loaded. Pillow turns a TIFF itself."""
    tag = None if image.format == "TIFF" else image.getexif().get(ORIENTATION_TAG)
    return ORIENTATIONS.get(tag, (0, 0, 0))  # type: ignore[arg-type]


def from_pillow(image: Image.Image) -> Tensor:
    check_size(*image.size)
    was_deep = any(";16" in str(tile[3]) for tile in getattr(image, "tile", ()))
    _load(image)
    width, height = image.size

    def band(rows: slice) -> Image.Image:
        return (
            image
            if rows.start == 0 and rows.stop >= height
            else image.crop((0, rows.start, width, min(rows.stop, height)))
        )

    convert: Callable[[Image.Image], np.ndarray]
    if image.mode[0] in "IF":  # Pillow would clip these, and leaves 16-bit white-is-zero as it is stored
        white = _white(max(_peak(np.asarray(band(rows))) for rows in _bands(height, width)), image.mode == "F")
        negative = image.mode != "F" and getattr(image, "tag_v2", {}).get(PHOTOMETRIC_TAG) == WHITE_IS_ZERO
        channels, convert = 1, lambda part: _scaled(np.asarray(part), white) ^ (255 * negative)
    else:
        mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
        channels, convert = len(mode), partial(_flattened, mode=mode)
    transpose, down, across = orientation(image)
    upright = np.empty((*((width, height) if transpose else (height, width)), channels), np.uint8)
    stored = upright[:: -1 if down else 1, :: -1 if across else 1]
    stored = stored.transpose(1, 0, 2) if transpose else stored
    for rows in _bands(height, width):
        stored[rows] = np.atleast_3d(convert(band(rows)))
    if was_deep and channels == 3 and (peak := int(upright.max(initial=0))) < 64:
        upright *= 17 if peak < 16 else 4  # 12 or 14 bits, of which Pillow kept only the upper byte
    return torch.from_numpy(upright).permute(2, 0, 1)


def from_array(array: np.ndarray) -> Tensor:
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim != 3 or not 1 <= array.shape[2] <= 4:
        raise InputError(f"an image array is (H, W) or (H, W, C) with up to 4 channels, not {array.shape}")
    if array.dtype.kind != "f" and array.dtype.str[1:] not in ("u1", "u2"):
        raise InputError(f"an image is uint8, uint16 or float, not {array.dtype}")
    if not (array.dtype.isnative and array.flags.writeable and min(array.strides) >= 0):
        array = array.astype(array.dtype.newbyteorder("="), order="C")  # torch takes none of those
    return from_tensor(torch.from_numpy(array.transpose(2, 0, 1)))


def from_tensor(pixels: Tensor) -> Tensor:
    if pixels.ndim == 2:
        pixels = pixels[None]
    if pixels.ndim != 3 or not 1 <= pixels.shape[0] <= 4:
        raise InputError(f"an image tensor is (C, H, W) with up to 4 channels, not {tuple(pixels.shape)}")
    check_size(pixels.shape[2], pixels.shape[1])
    pixels = to_uint8(pixels)
    if pixels.shape[0] in (1, 3):
        return pixels
    return from_pillow(Image.fromarray(pixels.permute(1, 2, 0).cpu().numpy())).to(pixels.device)


def to_uint8(pixels: Tensor) -> Tensor:
    if pixels.dtype == torch.uint8:
        return pixels
    if pixels.dtype == torch.uint16:
        if pixels.ndim == 4:  # each image has its own depth
            return torch.stack([to_uint8(image) for image in pixels])
        levels = pixels.cpu().numpy()
        return torch.from_numpy(_scaled(levels, _white(float(levels.max(initial=0)), False))).to(pixels.device)
    if not pixels.is_floating_point():
        raise InputError(f"an image is uint8, uint16 or float, not {pixels.dtype}")
    low, high = map(float, pixels.aminmax()) if pixels.numel() else (0.0, 0.0)
    if not -0.5 / 255 < low <= high < 255.5 / 255:
        raise InputError(f"a float image runs from 0 to 1, and this one from {low:g} to {high:g}")
    return (pixels.float() * 255).round_().to(torch.uint8)


def _load(image: Image.Image) -> None:
    """Knowing its path, Pillow maps an uncompressed TIFF into memory, and scrambles it if it has an orientation."""
    if isinstance(image, ImageFile.ImageFile) and image.format == "TIFF":
        name, image.filename = image.filename, ""
        try:
            image.load()
        finally:
            image.filename = name
    image.load()


def _bands(height: int, width: int) -> Iterator[slice]:
    rows = max(1, BAND // max(1, width))
    return (slice(top, top + rows) for top in range(0, max(height, 1), rows))


def _flattened(image: Image.Image, mode: str) -> np.ndarray:
    if image.has_transparency_data:  # on white, since ink on a clear ground would otherwise be all black
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _peak(levels: np.ndarray) -> float:
    """A float scan may hold infinities and a few hot pixels, which must not darken the rest."""
    if levels.dtype.kind != "f":
        return float(levels.max(initial=0))
    return float(np.quantile(np.append(levels[np.isfinite(levels)], 0), 0.999))


def _white(peak: float, is_float: bool) -> float:
    """Scanners store 10, 12 or 14 bits in 16, so white is the first usual depth that holds the data."""
    if is_float and peak < 4:  # 0 to 1, with room for highlights
        return 1.0
    return next((2.0**bits - 1 for bits in (8, 10, 12, 14, 16, 24, 31) if peak < 2**bits), 2.0**32)


def _scaled(levels: np.ndarray, white: float) -> np.ndarray:
    return (np.nan_to_num(levels.astype(np.float32)).clip(0, white) * (255 / white)).round().astype(np.uint8)
