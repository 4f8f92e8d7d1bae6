"""The plain torch back end of `fcn`, on any device: the specification of `cpu` and `cuda`."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from facedet_torch.devices import first_true, full_precision, memory_budget
from facedet_torch.fcn.gathering import Shortlist, gather
from facedet_torch.fcn.layers import CONTRAST, GREY, LOGIT, PATCH, Layer, LayerSpec, covering, last_reads, map_strides
from facedet_torch.tracing import pieces

__all__ = ["downsample", "gather", "predict", "prepare", "shortlist"]

BYTES_A_VALUE = 128  # of the budget, for each that is held as a float at a time


def prepare(layers: Sequence[Layer]) -> Sequence[Layer]:
    """Whatever `predict` wants of the weights."""
    return layers


def predict(plan: Sequence[Layer], pixels: Tensor, widths: Tensor | None = None) -> Tensor:
    """(B, cells, OUTPUTS) for uint8 (B, C, H, W). Cells run row by row, finest map first.

    On a sheet, `widths` tells for every PATCH rows how far the tile there reaches. Cells past that predict -inf.
    """
    maps: dict[int, Tensor] = {}
    outputs = []
    frees = last_reads(plan)
    strides = map_strides(layer.spec for layer in plan)
    is_outside = None if widths is None else widths[:, None] <= _patch_starts(pixels)
    with full_precision(pixels.device):
        for index, (spec, weight, bias) in enumerate(plan):
            source = maps[spec.source] if index else normalised(pixels)
            maps[index] = finish_layer(spec, F.conv2d(source, weight, bias, spec.step, spec.padding), maps)
            if is_outside is not None:
                step = strides[index] // PATCH
                maps[index].masked_fill_(is_outside[::step, ::step], -math.inf if spec.is_output else 0)
            if spec.is_output:
                outputs.append(maps[index])
            for read in frees[index]:
                del maps[read]
    return flattened(outputs)


def _patch_starts(pixels: Tensor) -> Tensor:
    return torch.arange(0, pixels.shape[3], PATCH, device=pixels.device)


def shortlist(predictions: Tensor, min_logit: float, room: int) -> Shortlist:
    """The cells whose scores are worth decoding, with no wait for their number."""
    predictions = predictions.flatten(0, 1)
    is_hit = predictions[:, LOGIT] > min_logit
    if is_hit.is_cpu:  # where counting costs no wait
        room = min(room, int(is_hit.sum()))
    cells, total = first_true(is_hit, room)
    return Shortlist(cells, predictions[cells], total)


def downsample(pixels: Tensor, factor: float = PATCH) -> Tensor:
    """uint8 (B, C, H, W), reduced by a whole number of halves.

    Pixel i is the rounded mean of the ceil(factor) pixels from floor(i · factor), each way.
    """
    window = math.ceil(factor)
    if window != factor:
        for axis in (2, 3):
            starts = (torch.arange(int(pixels.shape[axis] / factor), device=pixels.device) * factor).long()
            pixels = pixels.index_select(axis, (starts[:, None] + torch.arange(window, device=pixels.device)).flatten())
    count, channels, height, width = pixels.shape
    rows_at_a_time = (memory_budget() // BYTES_A_VALUE // (count * channels * width * window) + 1) * window
    bands = (pixels[:, :, piece] for piece in pieces(height // window * window, rows_at_a_time))
    return torch.cat([(F.avg_pool2d(band.float(), window) + 0.5).to(torch.uint8) for band in bands], 2)


def normalised(pixels: Tensor) -> Tensor:
    """(B, C, H, W) grey levels as the network's input: RGB, padded to whole patches."""
    below, right = (covering(side, PATCH) * PATCH - side for side in pixels.shape[2:])
    padded = F.pad(pixels, (0, right, 0, below), value=GREY)
    # With the channels last, a graph would insist on maps as large as its example's.
    layout = torch.contiguous_format if torch.compiler.is_exporting() else torch.channels_last
    return padded.expand(-1, 3, -1, -1).to(torch.float32, memory_format=layout).sub_(GREY).div_(CONTRAST)


def finish_layer(spec: LayerSpec, sums: Tensor, maps: Sequence[Tensor] | dict[int, Tensor]) -> Tensor:
    """Add the coarser map, if there is one, and apply the activation."""
    if spec.coarser is not None:
        enlarged = F.interpolate(maps[spec.coarser], scale_factor=2)
        sums = sums + _cropped(enlarged, *sums.shape[2:])
    return sums.relu_() if spec.relu else sums


def _cropped(maps: Tensor, height: int, width: int) -> Tensor:
    if torch.compiler.is_exporting():  # a slice would tie the graph to sides as odd or even as its example's
        return F.pad(maps, (0, width - maps.shape[3], 0, height - maps.shape[2]))
    return maps[..., :height, :width]


def flattened(outputs: Sequence[Tensor]) -> Tensor:
    """The output maps as (B, cells, OUTPUTS)."""
    return torch.cat([output.flatten(2).transpose(1, 2) for output in outputs], 1)
