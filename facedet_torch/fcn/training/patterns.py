"""Drawn cloth, as face-free pictures: a motif, repeated on a lattice, folded and shaded."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from PIL import Image, ImageDraw
from torch import Tensor

from facedet_torch.structures import Sample

SIDE = 256  # pixels
MOTIF = 64
PERIODS = (5, 110)  # pixels, from one motif to the next
SKIN = np.array([225, 170, 140])
SKIN_CHANCE = 0.35  # for a colour

Colour = tuple[int, ...]


def pattern_samples(count: int, seed: int) -> list[Sample]:
    no_faces = torch.zeros(0, 4), torch.zeros(0, 5, 2)
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        patterns = threads.map(partial(draw_pattern, seed), range(count))
    return [Sample(f"pattern {index}", pixels.clone, *no_faces) for index, pixels in enumerate(patterns)]


def draw_pattern(seed: int, index: int) -> Tensor:
    """uint8 (3, SIDE, SIDE)."""
    random = np.random.default_rng([seed, index])
    motif = Image.new("RGB", (MOTIF, MOTIF), _colour(random))
    MOTIFS[index % len(MOTIFS)](ImageDraw.Draw(motif, "RGBA"), random)
    pixels = torch.from_numpy(np.array(motif)).permute(2, 0, 1).float()
    cloth = F.grid_sample(pixels[None], _lattice(random)[None], padding_mode="border", align_corners=False)[0]
    shaded = cloth * (_folds(random) * random.uniform(0, 0.3)).exp()
    return F.avg_pool2d(shaded, 2).clamp(0, 255).to(torch.uint8)


def _lattice(random: Generator) -> Tensor:
    """Each pixel's place in its motif, from -1 to 1. It is twice as fine as the picture, against aliasing."""
    period = math.exp(random.uniform(*np.log(PERIODS)))
    angle = random.choice([0, math.pi / 4, random.uniform(0, math.pi)])
    creases = float(random.choice([0, random.uniform(0, 10)]))
    ramp = torch.arange(2 * SIDE) / 2
    x = ramp + creases * _folds(random)
    y = ramp[:, None] + creases * _folds(random)
    across = (x * math.cos(angle) + y * math.sin(angle)) / period
    down = (y * math.cos(angle) - x * math.sin(angle)) / period * random.uniform(0.75, 1.3)
    across += down.floor() * float(random.choice([0, 0.5]))  # every other row may be staggered
    return torch.stack([across, down], 2) % 1 * 2 - 1


def _folds(random: Generator) -> Tensor:
    """A smooth field with a deviation of about one."""
    coarse = torch.from_numpy(random.normal(size=random.integers(2, 8, 2))).float()
    return F.interpolate(coarse[None, None], 2 * SIDE, mode="bicubic")[0, 0]


def _colour(random: Generator) -> Colour:
    is_skin = random.random() < SKIN_CHANCE
    skin = SKIN * random.uniform(0.35, 1.15) + random.normal(0, 8, 3)
    other = random.beta(0.6, 0.6) * 255 + random.normal(0, random.uniform(0, 90), 3)
    return tuple((skin if is_skin else other).clip(0, 255).astype(int).tolist())


def _dots(draw: ImageDraw.ImageDraw, random: Generator) -> None:
    """Plain ones, or rings."""
    radius = random.uniform(0.1, 0.48) * MOTIF
    for share in [1, *random.uniform(0.2, 0.9, random.choice([0, 0, 1, 2]))]:
        draw.circle((MOTIF / 2, MOTIF / 2), radius * share, _colour(random))


def _checks(draw: ImageDraw.ImageDraw, random: Generator) -> None:
    """A chessboard, or crossing bands as in gingham and tartan."""
    if random.random() < 0.3:
        colour = _colour(random)
        for start in (0, MOTIF // 2):
            draw.rectangle((start, start, start + MOTIF // 2 - 1, start + MOTIF // 2 - 1), colour)
        return
    for _ in range(random.integers(1, 5)):
        start, end = sorted(random.uniform(0, MOTIF, 2))
        colour = *_colour(random), int(random.integers(90, 255))
        draw.rectangle((start, 0, end, MOTIF), colour)
        draw.rectangle((0, start, MOTIF, end), colour)


def _stripes(draw: ImageDraw.ImageDraw, random: Generator) -> None:
    """Straight or zigzag."""
    rise = random.choice([0, random.uniform(0, MOTIF / 2)])
    for y in random.uniform(0, MOTIF / 2, random.integers(1, 4)):
        draw.line([(0, y), (MOTIF / 2, y + rise), (MOTIF, y)], _colour(random), int(random.integers(2, MOTIF // 3)))


def _flowers(draw: ImageDraw.ImageDraw, random: Generator) -> None:
    reach, radius, heart = random.uniform([0.12, 0.06, 0.04], [0.3, 0.19, 0.16]) * MOTIF
    colour = _colour(random)
    for angle in np.linspace(0, 2 * np.pi, random.integers(3, 10), endpoint=False):
        draw.circle((MOTIF / 2 + reach * math.cos(angle), MOTIF / 2 + reach * math.sin(angle)), radius, colour)
    draw.circle((MOTIF / 2, MOTIF / 2), heart, _colour(random))


def _prints(draw: ImageDraw.ImageDraw, random: Generator) -> None:
    """Scattered blots and polygons."""
    palette = [_colour(random) for _ in range(3)]
    for index in range(random.integers(2, 14)):
        centre = random.uniform(0.15, 0.85, 2) * MOTIF
        reach = random.uniform(0.03, 0.22, 2) * MOTIF
        if random.random() < 0.5:
            draw.ellipse([*(centre - reach), *(centre + reach)], palette[index % 3])
        else:
            corners = centre + random.normal(0, reach, (random.integers(3, 7), 2))
            draw.polygon(corners.ravel().tolist(), palette[index % 3])


MOTIFS: list[Callable[[ImageDraw.ImageDraw, Generator], None]] = [_dots, _dots, _checks, _stripes, _flowers, _prints]
