"""Numba mirror of `training.looks.render`: a training crop's pixels in one pass."""

import math

import numpy as np
import torch
from numpy import float32, ndarray, uint8
from torch import Tensor

from facedet_torch.kernels.compiling import inlined, kernel
from facedet_torch.kernels.simd import cast, load, store
from facedet_torch.kernels.threads import in_chunks
from facedet_torch.ops.network import GREY

FINE = 16  # entries of the gamma table for each grey level


def render(pixels: Tensor, side: int, *plan: Tensor) -> Tensor:
    pool, arrays = pixels.numpy().view(uint8), [part.numpy() for part in plan]
    out = np.empty((len(plan[0]), side, side, 3), uint8)
    in_chunks(lambda crop: _render(pool, *arrays, crop.start, out), len(out), 1)
    return torch.from_numpy(out).permute(0, 3, 1, 2)


@inlined
def _mapped(affine: ndarray, x: int, y: int) -> tuple:
    across, down = float32(x + 0.5), float32(y + 0.5)
    return affine[0] * across + (affine[1] * down + affine[2]), affine[3] * across + (affine[4] * down + affine[5])


@inlined
def _between(pool: ndarray, first: int, step: int, share: float) -> ndarray:
    near, far = cast(load(pool, 4 * first, 4), float32), cast(load(pool, 4 * (first + step), 4), float32)
    return near + (far - near) * share


@inlined
def _cut(pool: ndarray, tile: ndarray, affine: ndarray, first: int, last: int, y: int, row: ndarray) -> None:
    start, width, height = tile[0], tile[1], tile[2]
    for x in range(first, last):
        u, v = _mapped(affine, x, y)
        if not (0 <= u <= width and 0 <= v <= height):
            row[x, 0] = row[x, 1] = row[x, 2] = GREY
            continue
        u, v = min(max(u - 0.5, 0), width - 1), min(max(v - 0.5, 0), height - 1)
        left, top = int(u), int(v)
        at, right, below = start + top * width + left, int(u > left), (v > top) * width
        upper, lower = _between(pool, at, right, u - left), _between(pool, at + below, right, u - left)
        store(row, 4 * x, upper + (lower - upper) * (v - top))


@inlined
def _cover(frame: ndarray, cover: ndarray, first: int, last: int, y: int, row: ndarray) -> None:
    for x in range(first, last):
        u, v = _mapped(frame, x, y)
        share = 8 - 8 * ((abs(u) - cover[0]) / cover[2]) ** 2 - 8 * ((v - cover[1]) / cover[3]) ** 2
        if share > 0:
            for c in range(3):
                row[x, c] += (cover[4 + c] - row[x, c]) * min(share, 1) * 0.95


@kernel
def _render(
    pool: ndarray,
    tiles: ndarray,
    to_picture: ndarray,
    face_frames: ndarray,
    covers: ndarray,
    colours: ndarray,
    tones: ndarray,
    screens: ndarray,
    grain: ndarray,
    crop: int,
    out: ndarray,
) -> None:
    side, half, covered = out.shape[1], out.shape[1] // 2, crop - len(out) + len(covers)
    gamma, slope_x, slope_y, noise = tones[crop]
    curve = (255 * (np.arange(255 * FINE + 1) / (255 * FINE) + 1e-4) ** gamma).astype(float32)
    light = np.exp(slope_x * (np.arange(side) / side - 0.5)).astype(float32)
    row, lit, mixed = np.empty((side, 4), float32), np.empty((3, side), float32), np.empty((3, side), float32)
    for y in range(side):
        for i in range(2):
            tile, first = (crop, y // half, i), i * half
            _cut(pool, tiles[tile], to_picture[tile], first, first + half, y, row)
            if covered >= 0:
                _cover(face_frames[tile], covers[covered, y // half, i], first, first + half, y, row)
        for x in range(side):
            for c in range(3):
                lit[c, x] = curve[np.uint32(row[x, c] * float32(FINE) + float32(0.5))] * light[x]
        for c in range(3):
            mix, shade = colours[crop, c], float32(math.exp(slope_y * (y / side - 0.5)))
            red, green, blue, offset = mix[0] * shade, mix[1] * shade, mix[2] * shade, mix[3]
            for x in range(side):
                mixed[c, x] = red * lit[0, x] + green * lit[1, x] + blue * lit[2, x] + offset + grain[y, x] * noise
        if crop < len(screens):
            wave_x, wave_y, hardness, opacity = screens[crop]
            for x in range(side):
                dots = math.cos(wave_x * x + wave_y * y) + math.cos(wave_x * y - wave_y * x)
                for c in range(3):
                    printed = 255 * min(max((mixed[c, x] / 255 - 0.5 + dots / 4) * hardness + 0.5, 0), 1)
                    mixed[c, x] += (printed - mixed[c, x]) * opacity
        line = out[crop, y].reshape(-1)
        for x in range(side):
            for c in range(3):
                line[3 * x + c] = np.int32(min(max(mixed[c, x] + float32(0.5), float32(0)), float32(255)))
