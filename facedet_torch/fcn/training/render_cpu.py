"""Numba mirror of `render`: a crop's pixels in one pass, a row at a time."""

import math

import numpy as np
import torch
from numpy import float32, ndarray, uint8
from torch import Tensor

from facedet_torch.fcn.layers import GREY
from facedet_torch.fcn.training.augment import Augmentation
from facedet_torch.fcn.training.mosaics import Mosaics
from facedet_torch.fcn.training.render import BLACK, OCCLUDER_OPACITY, OCCLUDER_SHARPNESS
from facedet_torch.jit.compiling import inlined, kernel
from facedet_torch.jit.simd import cast, load, store
from facedet_torch.jit.threads import in_chunks

GAMMA_STEPS = 16  # entries of the gamma table for each grey level


def render(pool: Tensor, side: int, mosaics: Mosaics[Tensor], augmentation: Augmentation[Tensor]) -> Tensor:
    words = pool.numpy().view(uint8)
    geometry = Mosaics(*map(Tensor.numpy, mosaics))
    arrays = Augmentation(*map(Tensor.numpy, augmentation))
    out = np.empty((len(mosaics.starts), side, side, 3), uint8)
    in_chunks(lambda crop: _render(words, geometry, arrays, crop.start, out), len(out), 1)
    return torch.from_numpy(out).permute(0, 3, 1, 2)


@kernel
def _render(pool: ndarray, mosaics: Mosaics, augmentation: Augmentation, crop: int, out: ndarray) -> None:
    side = out.shape[1]
    half = side // 2
    occluded = crop - len(out) + len(augmentation.occluders)  # its index among those, if it is one
    shading_x, shading_y = augmentation.shadings[crop]
    steps = np.arange(255 * GAMMA_STEPS + 1) / (255 * GAMMA_STEPS)
    curve = (255 * (steps + BLACK) ** augmentation.gammas[crop]).astype(float32)
    light = np.exp(shading_x * (np.arange(side) / side - 0.5)).astype(float32)
    noise = augmentation.noise
    noise_level = augmentation.noise_levels[crop]
    row = np.empty((side, 4), float32)
    lit = np.empty((3, side), float32)
    mixed = np.empty((3, side), float32)
    for y in range(side):
        for i in range(2):
            tile = crop, y // half, i
            picture = mosaics.starts[tile], mosaics.widths[tile], mosaics.heights[tile]
            _cut(pool, picture, mosaics.to_picture[tile], i * half, (i + 1) * half, y, row)
            if occluded >= 0:
                ellipse = augmentation.occluders[occluded, y // half, i]
                colour = augmentation.occluder_colours[occluded, y // half, i]
                _occlude(mosaics.to_face[tile], ellipse, colour, i * half, (i + 1) * half, y, row)
        for x in range(side):
            for c in range(3):
                lit[c, x] = curve[np.uint32(row[x, c] * float32(GAMMA_STEPS) + float32(0.5))] * light[x]
        shade = float32(math.exp(shading_y * (y / side - 0.5)))
        for c in range(3):
            mix = augmentation.colour_maps[crop, c]
            red, green, blue = mix[0] * shade, mix[1] * shade, mix[2] * shade
            offset = mix[3]
            for x in range(side):
                mixed[c, x] = (
                    red * lit[0, x] + green * lit[1, x] + blue * lit[2, x] + offset + noise[y, x] * noise_level
                )
        if crop < len(augmentation.screen_waves):
            _print_in_halftone(augmentation, crop, y, mixed)
        line = out[crop, y].reshape(-1)
        for x in range(side):
            for c in range(3):
                line[3 * x + c] = np.int32(min(max(mixed[c, x] + float32(0.5), float32(0)), float32(255)))


@inlined
def _cut(pool: ndarray, picture: tuple, to_picture: ndarray, first: int, last: int, y: int, row: ndarray) -> None:
    start, width, height = picture
    for x in range(first, last):
        u, v = _mapped(to_picture, x, y)
        if not (0 <= u <= width and 0 <= v <= height):
            row[x, 0] = row[x, 1] = row[x, 2] = GREY
            continue
        u, v = min(max(u - 0.5, 0), width - 1), min(max(v - 0.5, 0), height - 1)
        left, top = int(u), int(v)
        at = start + top * width + left
        to_right = int(u > left)
        to_below = (v > top) * width
        upper = _between(pool, at, to_right, u - left)
        lower = _between(pool, at + to_below, to_right, u - left)
        store(row, 4 * x, upper + (lower - upper) * (v - top))


@inlined
def _occlude(to_face: ndarray, ellipse: ndarray, colour: ndarray, first: int, last: int, y: int, row: ndarray) -> None:
    centre_x, centre_y, wide, tall = ellipse[0], ellipse[1], ellipse[2], ellipse[3]
    for x in range(first, last):
        u, v = _mapped(to_face, x, y)
        cover = OCCLUDER_SHARPNESS * (1 - ((abs(u) - centre_x) / wide) ** 2 - ((v - centre_y) / tall) ** 2)
        if cover > 0:
            for c in range(3):
                row[x, c] += (colour[c] - row[x, c]) * min(cover, 1) * OCCLUDER_OPACITY


@inlined
def _print_in_halftone(augmentation: Augmentation, crop: int, y: int, planes: ndarray) -> None:
    across, down = augmentation.screen_waves[crop, 0], augmentation.screen_waves[crop, 1]
    hardness = augmentation.screen_hardnesses[crop]
    opacity = augmentation.screen_opacities[crop]
    for x in range(planes.shape[1]):
        dots = math.cos(across * x + down * y) + math.cos(across * y - down * x)
        for c in range(3):
            ink = (planes[c, x] / 255 - 0.5 + dots / 4) * hardness + 0.5
            planes[c, x] += (255 * min(max(ink, 0), 1) - planes[c, x]) * opacity


@inlined
def _mapped(affine: ndarray, x: int, y: int) -> tuple:
    across, down = float32(x + 0.5), float32(y + 0.5)
    return affine[0] * across + (affine[1] * down + affine[2]), affine[3] * across + (affine[4] * down + affine[5])


@inlined
def _between(pool: ndarray, first: int, step: int, share: float) -> ndarray:
    near, far = cast(load(pool, 4 * first, 4), float32), cast(load(pool, 4 * (first + step), 4), float32)
    return near + (far - near) * share
