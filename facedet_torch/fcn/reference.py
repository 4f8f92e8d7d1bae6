"""The plain torch back end of `fcn`, on any device: the specification of `cpu` and `cuda`."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from facedet_torch.devices import full_precision
from facedet_torch.fcn.decoding import candidates, select
from facedet_torch.fcn.layers import CONTRAST, GREY, PATCH, Layer, LayerSpec

__all__ = ["candidates", "downsample", "predict", "prepare", "select"]

BAND = 2**24  # values that are held as floats at a time


def prepare(layers: Sequence[Layer]) -> Sequence[Layer]:
    """Whatever `predict` wants of the weights."""
    return layers


def predict(plan: Sequence[Layer], pixels: Tensor) -> Tensor:
    """(B, cells, OUTPUTS) for uint8 (B, C, H, W). Cells run row by row, finest map first."""
    maps: list[Tensor] = []
    with full_precision(pixels.device):
        for spec, weight, bias in plan:
            source = maps[spec.source] if maps else normalised(pixels)
            maps.append(finish_layer(spec, F.conv2d(source, weight, bias, spec.step, spec.padding), maps))
    return flattened([own for own, layer in zip(maps, plan, strict=True) if layer.spec.is_output])


def downsample(pixels: Tensor) -> Tensor:
    """The next pyramid level of uint8 (B, C, H, W): rounded means of whole patches."""
    height, width = (side // PATCH for side in pixels.shape[2:])
    rows = max(1, BAND // max(1, pixels[:, :, :PATCH].numel())) * PATCH
    bands = pixels[..., : height * PATCH, : width * PATCH].split(rows, 2)
    return torch.cat([(F.avg_pool2d(band.float(), PATCH) + 0.5).to(torch.uint8) for band in bands], 2)


def normalised(pixels: Tensor) -> Tensor:
    """(B, C, H, W) grey levels as the network's input: RGB, padded to whole patches."""
    padded = F.pad(pixels, (0, -pixels.shape[3] % PATCH, 0, -pixels.shape[2] % PATCH), value=GREY)
    return padded.expand(-1, 3, -1, -1).to(torch.float32, memory_format=torch.channels_last).sub_(GREY).div_(CONTRAST)


def finish_layer(spec: LayerSpec, sums: Tensor, maps: Sequence[Tensor]) -> Tensor:
    """Add the coarser map, if there is one, and apply the activation."""
    if spec.coarser is not None:
        sums = sums + F.interpolate(maps[spec.coarser], scale_factor=2)[..., : sums.shape[2], : sums.shape[3]]
    return sums.relu_() if spec.relu else sums


def flattened(outputs: Sequence[Tensor]) -> Tensor:
    """The output maps as (B, cells, OUTPUTS)."""
    return torch.cat([output.permute(0, 2, 3, 1).flatten(1, 2) for output in outputs], 1)
