"""Arrays of any depth, with or without alpha, as 8-bit grey or RGB."""

from collections.abc import Iterator

import numpy as np
from numpy import ndarray
from PIL import Image

BAND = 2**22  # pixels converted at a time, so that a large scan is never held in a wider type
CACHED_BAND = 2**16  # where several passes go over each band
DEPTHS = (8, 10, 12, 14, 16, 24, 31, 32)  # bits
HOT_SPOT = 4  # pixels a side: a bright spot must be larger than this to set the depth
FLOAT_HIGHLIGHTS = 4  # a float picture that stays below this runs from 0 to 1


def bands(height: int, width: int, pixels: int = BAND) -> Iterator[slice]:
    rows = max(1, pixels // max(1, width))
    return (slice(top, top + rows) for top in range(0, max(height, 1), rows))


def to_eight_bits(levels: ndarray, white: float | None = None, premultiplied: bool = False) -> ndarray:
    """uint8 (H, W, 1 or 3) from (H, W) or (H, W, C). Two or four channels end in alpha, and are laid on white.

    Without `white`, the levels themselves tell it.
    """
    levels = np.atleast_3d(levels)
    if levels.dtype.kind == "i" and levels.itemsize < 4 and (lowest := int(levels.min(initial=0))) < 0:
        levels = levels.astype(np.int32) + 2 ** (-lowest - 1).bit_length()  # signed data is centred on zero
    height, width, channels = levels.shape
    colours = 1 if channels < 3 else 3
    if levels.dtype == np.uint8 and channels == colours and white in (None, 255):
        return levels
    colour, alpha = levels[..., :colours], levels[..., colours:]
    white = white or white_level(colour)
    opaque = white_level(alpha)
    result = np.empty((height, width, colours), np.uint8)
    for rows in bands(height, width, CACHED_BAND):
        band = _scaled(colour[rows], white)
        if channels > colours and (cover := _scaled(alpha[rows], opaque)).min(initial=255) < 255:
            band = _on_white(band, cover, premultiplied)
        result[rows] = band
    return result


def white_level(levels: ndarray) -> float:
    """Scanners store 8 to 14 bits in 16, so white is the first usual depth that holds the picture."""
    if levels.dtype == np.uint8:
        return 255
    peak = _broad_peak(levels)
    if levels.dtype.kind == "f" and peak < FLOAT_HIGHLIGHTS:
        return 1
    return next((2**bits - 1 for bits in DEPTHS if peak < 2**bits), peak)


def _broad_peak(levels: ndarray) -> float:
    """The highest level that a whole patch reaches, so that hot pixels and lines do not darken the rest."""
    if min(levels.shape[:2]) >= 8 * HOT_SPOT:
        grid = levels[::HOT_SPOT, ::HOT_SPOT]
        grid = np.minimum(grid[1:], grid[:-1])
        grid = np.minimum(grid[:, 1:], grid[:, :-1])
        levels = grid if grid.any() else levels  # thin lines on black have no such patch
    return float(levels.max(initial=0, where=np.isfinite(levels) if levels.dtype.kind == "f" else True))


def _scaled(levels: ndarray, white: float) -> ndarray:
    if levels.dtype == np.uint8 and white == 255:
        return levels
    scaled = np.multiply(levels, np.float32(255 / white), dtype=np.float32)
    if levels.dtype.kind == "f":
        np.nan_to_num(scaled, copy=False)
    return np.rint(scaled.clip(0, 255, out=scaled), out=scaled).astype(np.uint8)


def _on_white(colour: ndarray, alpha: ndarray, premultiplied: bool) -> ndarray:
    """On black, ink on a clear ground would vanish."""
    if premultiplied:
        return np.minimum(colour, alpha) + (255 - alpha)
    image = Image.fromarray(colour[..., 0] if colour.shape[2] == 1 else colour)
    ground = Image.new(image.mode, image.size, "white")
    ground.paste(image, mask=Image.fromarray(alpha[..., 0]))
    return np.atleast_3d(np.asarray(ground))
