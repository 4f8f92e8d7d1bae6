"""A batch's pixels, in plain torch. Between the steps, crops are floats (3, B, side, side)."""

import torch
from torch import Tensor

from facedet_torch.fcn.layers import GREY
from facedet_torch.fcn.training.augment import Augmentation
from facedet_torch.fcn.training.mosaics import Mosaics

OCCLUDER_SHARPNESS = 8  # of its edge
OCCLUDER_OPACITY = 0.95
BLACK = 1e-4  # of white: keeps the logarithm finite


def render(pool: Tensor, side: int, mosaics: Mosaics[Tensor], augmentation: Augmentation[Tensor]) -> Tensor:
    """uint8 (B, 3, side, side), from a pool's pixels."""
    crops = cut_crops(pool, side, mosaics)
    crops = _occlude(crops, mosaics, augmentation)
    crops = _relight(crops, augmentation)
    crops = _print_in_halftone(crops, augmentation)
    return (crops + 0.5).clamp(0, 255).to(torch.uint8).transpose(0, 1)


def shake(pixels: Tensor, augmentation: Augmentation[Tensor]) -> Tensor:
    """Motion blur on some of the rendered crops, in place. A streak along v has the spectrum sinc(f · v)."""
    first = len(augmentation.screen_waves)
    shaken = pixels[first : first + len(augmentation.shakes)]
    if len(shaken):
        side = pixels.shape[-1]
        x, y = augmentation.shakes.T[..., None, None, None]
        across = torch.fft.rfftfreq(side, device=pixels.device)
        down = torch.fft.fftfreq(side, device=pixels.device)[:, None]
        blurred = torch.fft.irfft2(torch.fft.rfft2(shaken.float()) * torch.sinc(x * across + y * down))
        shaken.copy_(blurred.round().clamp(0, 255))
    return pixels


def cut_crops(pool: Tensor, side: int, mosaics: Mosaics[Tensor]) -> Tensor:
    """Sampled bilinearly, and grey outside the pictures."""
    start, width, height = map(_per_tile, (mosaics.starts, mosaics.widths, mosaics.heights))
    x, y = _mapped(mosaics.to_picture, side)
    inside = (x >= 0) & (x <= width) & (y >= 0) & (y <= height)
    x = torch.minimum((x - 0.5).clamp(min=0), width - 1)
    y = torch.minimum((y - 0.5).clamp(min=0), height - 1)
    left, top = x.long(), y.long()
    at = start + top * width + left
    to_right = (x > left).long()
    to_below = (y > top) * width
    channel_shifts = torch.arange(0, 24, 8, dtype=torch.int32, device=pool.device).view(3, 1, 1, 1, 1, 1)

    def colour(index: Tensor) -> Tensor:
        return (pool[index] >> channel_shifts & 255).float()

    upper = colour(at).lerp(colour(at + to_right), x - left)
    lower = colour(at + to_below).lerp(colour(at + to_below + to_right), x - left)
    return torch.where(inside, upper.lerp(lower, y - top), GREY).view(3, -1, side, side)


def _occlude(crops: Tensor, mosaics: Mosaics[Tensor], augmentation: Augmentation[Tensor]) -> Tensor:
    side = crops.shape[-1]
    first = crops.shape[1] - len(augmentation.occluders)
    u, v = _mapped(mosaics.to_face[first:], side)
    x, y, wide, tall = _per_tile(augmentation.occluders).unbind(-1)
    cover = (OCCLUDER_SHARPNESS * (1 - ((u.abs() - x) / wide) ** 2 - ((v - y) / tall) ** 2)).clamp(0, 1)
    colours = _per_tile(augmentation.occluder_colours).movedim(-1, 0)
    occluded = crops[:, first:].view(3, *cover.shape).lerp(colours, cover * OCCLUDER_OPACITY)
    return torch.cat([crops[:, :first], occluded.view(3, -1, side, side)], 1)


def _relight(crops: Tensor, augmentation: Augmentation[Tensor]) -> Tensor:
    side = crops.shape[-1]
    ramp = torch.arange(side, device=crops.device) / side - 0.5
    across, down = augmentation.shadings.T[..., None, None]
    light = 255 * (across * ramp).exp() * (down * ramp[:, None]).exp()
    red, green, blue = ((crops / 255 + BLACK).log() * augmentation.gammas[:, None, None]).exp() * light
    from_red, from_green, from_blue, offset = augmentation.colour_maps.permute(2, 1, 0)[..., None, None]
    noise = augmentation.noise * augmentation.noise_levels[:, None, None]
    return from_red * red + from_green * green + from_blue * blue + offset + noise


def _print_in_halftone(crops: Tensor, augmentation: Augmentation[Tensor]) -> Tensor:
    x = torch.arange(crops.shape[-1], device=crops.device).float()
    y = x[:, None]
    across, down = augmentation.screen_waves.T[..., None, None]
    dots = (across * x + down * y).cos() + (across * y - down * x).cos()
    plain = crops[:, : len(dots)]
    ink = (plain / 255 - 0.5 + dots / 4) * augmentation.screen_hardnesses[:, None, None] + 0.5
    printed = plain.lerp(255 * ink.clamp(0, 1), augmentation.screen_opacities[:, None, None])
    return torch.cat([printed, crops[:, len(dots) :]], 1)


def _mapped(affine: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Each pixel's centre under its tile's map: x and y, each (B, 2, side / 2, 2, side / 2)."""
    x = (torch.arange(side, device=affine.device) + 0.5).view(2, -1)
    y = x[..., None, None]
    a, b, c, d, e, f = _per_tile(affine).unbind(-1)
    return a * x + (b * y + c), d * x + (e * y + f)


def _per_tile(values: Tensor) -> Tensor:
    """(B, 2, 2, …) as (B, 2, 1, 2, 1, …), which broadcasts over each tile's pixels."""
    return values[:, :, None, :, None]
