"""Making crops look as awkward pictures do: covered faces, grey, sepia, poor light, noise and halftone."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from facedet_torch.training.crops import cut_crops, mapped, per_tile

LUMA = np.array([0.299, 0.587, 0.114])
SEPIA = np.array([1.12, 0.98, 0.76])


class Looks(NamedTuple):
    """One batch's random numbers. The first crops are printed, and the last have a face covered."""

    covers: ndarray  # (covered, 2, 2, 7): an ellipse in the face's frame, mirrored, and its colour
    colours: ndarray  # (B, 3, 4): an affine map of RGB
    tones: ndarray  # (B, 4): gamma, a slope of light in x and in y, and noise
    screens: ndarray  # (printed, 4): a halftone's wave vector, hardness and opacity
    grain: ndarray  # (side, side): noise with a deviation of one


def draw_looks(batch: int, side: int, random: np.random.Generator) -> Looks:
    def some(share: float) -> ndarray:
        return random.random(batch) < share

    covered, printed = max(1, round(batch / 6)), round(batch / 16)
    tiles = (covered, 2, 2, 1)
    glasses = random.uniform([0.5, 0, 0.44, 0.22], [0.5, 0.1, 0.58, 0.36], (covered, 2, 2, 4))
    mask = random.uniform([0, 1.0, 0.9, 0.25], [0, 1.7, 1.5, 0.7], (covered, 2, 2, 4))  # up to a scarf's size
    mask[..., 3] = mask[..., 1] - mask[..., 3]  # drawn as its top edge, which stays below the eyes
    is_glasses = random.random(tiles) < 0.4
    shade = np.where(is_glasses, 0.15, 1) * (
        random.random(tiles) ** 0.7 * 255 + random.normal(0, 25, (covered, 2, 2, 3))
    )
    covers = np.concatenate([np.where(is_glasses, glasses, mask), shade.clip(0, 255)], -1)

    grey, dim = some(0.22), some(0.07)
    grey[:printed] |= random.random(printed) < 0.7
    saturation = np.where(grey, 0, random.uniform(0.6, 1.4, batch))[:, None, None]
    tint = np.where((grey & some(0.25))[:, None], SEPIA, np.exp(random.normal(0, 0.07, (batch, 3)) * ~grey[:, None]))
    contrast = np.where(dim, random.uniform(0.15, 0.5, batch), np.exp(random.normal(-0.03, 0.18, batch)))
    pivot = np.where(dim, random.random(batch) ** 3 * 220, random.uniform(0, 200, batch))
    mix = (saturation * np.eye(3) + (1 - saturation) * LUMA) * (tint * contrast[:, None])[..., None]
    colours = np.concatenate([mix, (tint * (pivot * (1 - contrast))[:, None])[..., None]], 2)
    slopes = random.normal(0, 0.35, (2, batch)) * some(0.3)
    noise = random.uniform(0, 9, batch) * some(0.35) * np.minimum(contrast, 1)
    tones = np.stack([np.exp(random.normal(0, 0.22, batch)), *slopes, noise], 1)

    wave = 2 * np.pi / random.uniform(2.5, 6, printed) * np.exp(1j * random.uniform(0, np.pi / 2, printed))
    screens = np.stack([wave.real, wave.imag, random.uniform(1.5, 8, printed), random.uniform(0.3, 1, printed)], 1)
    grain = (random.random((side, side), np.float32) - 0.5) * math.sqrt(12)
    return Looks(*(part.astype(np.float32) for part in (covers, colours, tones, screens, grain)))


def legible(faces: ndarray, looks: Looks) -> ndarray:
    """Whether each face is wide enough to survive its crop's halftone."""
    periods = np.zeros(len(looks.tones))
    periods[: len(looks.screens)] = 2 * np.pi / np.hypot(*looks.screens[:, :2].T) * looks.screens[:, 3]
    return (faces[:, 4:6] - faces[:, 2:4]).max(1) >= 4 * periods[faces[:, 0].astype(int)]


def render(pixels: Tensor, side: int, tiles: Tensor, to_picture: Tensor, *looks: Tensor) -> Tensor:
    """(B, 3, side, side) uint8 crops of a pool's pixels, from a `Layout`'s maps and then the `Looks`."""
    return _apply_looks(cut_crops(pixels, tiles, to_picture, side), *looks)


def _apply_looks(
    crops: Tensor, face_frames: Tensor, covers: Tensor, colours: Tensor, tones: Tensor, screens: Tensor, grain: Tensor
) -> Tensor:
    side, bare = crops.shape[-1], crops.shape[1] - len(covers)
    u, v = mapped(face_frames[bare:], side)
    offset, level, wide, tall, *shade = per_tile(covers)
    cover = (8 - 8 * ((u.abs() - offset) / wide) ** 2 - 8 * ((v - level) / tall) ** 2).clamp(0, 1)
    covered = crops[:, bare:].view(3, *cover.shape).lerp(torch.stack(shade), cover * 0.95)
    crops = torch.cat([crops[:, :bare], covered.view(3, -1, side, side)], 1)

    steps = torch.arange(side, device=crops.device).float()
    gamma, slope_x, slope_y, noise = tones.T[..., None, None]
    light = 255 * (slope_x * (steps / side - 0.5)).exp() * (slope_y * (steps[:, None] / side - 0.5)).exp()
    red, green, blue = ((crops / 255 + 1e-4).log() * gamma).exp() * light
    a, b, c, d = colours.permute(2, 1, 0)[..., None, None]
    crops = a * red + b * green + c * blue + d + grain * noise

    wave_x, wave_y, hardness, opacity = screens.T[..., None, None]
    dots = (wave_x * steps + wave_y * steps[:, None]).cos() + (wave_x * steps[:, None] - wave_y * steps).cos()
    plain = crops[:, : len(screens)]
    printed = plain.lerp(255 * ((plain / 255 - 0.5 + dots / 4) * hardness + 0.5).clamp(0, 1), opacity)
    crops = torch.cat([printed, crops[:, len(screens) :]], 1)
    return (crops + 0.5).clamp(0, 255).to(torch.uint8).transpose(0, 1)
