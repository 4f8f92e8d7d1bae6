"""Drawn copies, aligned crops and thumbnails."""

import math

import numpy as np
from PIL import Image, ImageDraw

from facedet_torch.records import Row

CROP = 160
THUMBNAIL = 240
# Where a crop shows the eyes, the nose and the mouth's corners, as x + iy over its side.
UPRIGHT = np.array([0.36 + 0.42j, 0.64 + 0.42j, 0.5 + 0.58j, 0.38 + 0.72j, 0.62 + 0.72j])


def drawn(image: Image.Image, row: Row) -> Image.Image:
    """Boxes and landmarks on an RGB image, in place. It may be a reduced copy of the page."""
    pen, scale = ImageDraw.Draw(image), image.width / row["width"]
    for face in row["faces"]:
        box = [side * scale for side in face["box"]]
        pen.rectangle(box, outline="#12e27b", width=max(2, round((box[2] - box[0]) / 50)))
        for x, y in (face["landmarks"] or ()) if box[2] - box[0] > 40 else ():
            pen.circle((x * scale, y * scale), max(1.5, (box[2] - box[0]) / 60), fill="#ffd60a")
    return image


def thumbnail(image: Image.Image, row: Row) -> Image.Image:
    scale = min(1, THUMBNAIL / max(image.size))
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return drawn(image.resize(size, reducing_gap=2).convert("RGB"), row)


def aligned_crop(image: Image.Image, face: dict, turn: int = 0) -> Image.Image:
    """By the similarity that best fits the landmarks; by the box and the page's turn for a model with none."""
    left, top, right, bottom = face["box"]
    slope = 1.5 * max(right - left, bottom - top) * 1j ** (turn // 90)
    origin = complex(left + right, top + bottom) / 2 - slope * (0.5 + 0.5j)
    if face["landmarks"]:
        points, upright = np.array(face["landmarks"]) @ [1, 1j], UPRIGHT - UPRIGHT.mean()
        slope = np.vdot(upright, points) / np.vdot(upright, upright)
        origin = points.mean() - slope * UPRIGHT.mean()
    # A large face is averaged down first, since the transform only samples.
    centre, reach, factor = origin + slope * (0.5 + 0.5j), abs(slope), max(1, int(abs(slope) / CROP))
    x, y = (
        max(0, min(int(centre.real - reach), image.width - 1)),
        max(0, min(int(centre.imag - reach), image.height - 1)),
    )
    region = (x, y, min(image.width, x + math.ceil(2 * reach) + 1), min(image.height, y + math.ceil(2 * reach) + 1))
    slope, origin = slope / CROP / factor, (origin - complex(x, y)) / factor
    affine = slope.real, -slope.imag, origin.real, slope.imag, slope.real, origin.imag
    return image.reduce(factor, region).transform(
        (CROP, CROP), Image.Transform.AFFINE, affine, Image.Resampling.BICUBIC
    )
