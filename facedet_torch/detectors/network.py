"""The trainable form of `fcn`: convolutions with batch norm, which fold into plain layers for use."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from facedet_torch.errors import InputError, check_range
from facedet_torch.ops.network import OUTPUTS, PATCH, Layer, Wiring, finish_layer, flattened, normalised

Convolve = Callable[[Tensor, Tensor], Tensor]  # a faster 3×3 convolution, of maps and weights


def wire(widths: Sequence[int], depths: Sequence[int], heads: Sequence[int]) -> list[Wiring]:
    """Stages at strides 4, 8, 16 and 32, then back down to 8, with an output at the last three."""
    if not (len(widths) == len(depths) == 4 and len(heads) == 2):
        raise InputError("fcn has four widths, four depths and two heads")
    for width, depth in zip(widths, depths, strict=True):
        check_range("a depth", depth, 0, 32, whole=True)
        if width not in range(16, 257, 16):
            raise InputError(f"a width is a multiple of 16 up to 256, not {width!r}")
    wiring: list[Wiring] = []

    def add(source: int, *shape: int, coarser: int | None = None, relu: bool = True) -> int:
        wiring.append(Wiring(source, shape[0], shape[1], shape[2], coarser, relu))
        return len(wiring) - 1

    last = -1
    stages: list[int] = []
    for width, depth in zip(widths, depths, strict=True):
        last = add(last, width, 3, 2) if stages else add(last, width, PATCH, PATCH)
        for _ in range(depth):
            last = add(last, width, 3, 1)
        stages.append(last)
    tops = [last]
    for stage, width, depth in zip(stages[2:0:-1], widths[2:0:-1], reversed(heads), strict=True):
        check_range("a head's depth", depth, 1, 32, whole=True)
        last = add(stage, width, 3, 1, coarser=add(last, width, 1, 1, relu=False))
        for _ in range(depth - 1):
            last = add(last, width, 3, 1)
        tops.insert(0, last)
    for top in tops:
        add(top, OUTPUTS, 1, 1, relu=False)
    return wiring


class Unit(nn.Module):
    """A convolution. One that keeps its shape also adds its input, which folds into its centre tap."""

    def __init__(self, wiring: Wiring, inputs: int, is_output: bool) -> None:
        super().__init__()
        self.wiring = wiring
        self.conv = nn.Conv2d(inputs, wiring.channels, wiring.kernel, wiring.step, wiring.padding, bias=is_output)
        self.norm = None if is_output else nn.BatchNorm2d(wiring.channels, momentum=0.03)
        self.skips = wiring.kernel == 3 and wiring.step == 1
        if self.conv.bias is not None:
            nn.init.normal_(self.conv.weight, std=0.01)
            nn.init.zeros_(self.conv.bias)
            nn.init.constant_(self.conv.bias[:1], -math.log(999))  # faces are rare
        elif self.norm and self.skips:
            nn.init.constant_(self.norm.weight, 0.5)

    def forward(self, source: Tensor, convolve: Convolve | None = None) -> Tensor:
        sums = convolve(source, self.conv.weight) if convolve and self.skips else self.conv(source)
        sums = self.norm(sums) if self.norm else sums
        return sums.add_(source) if self.skips else sums

    @torch.no_grad()
    def folded(self) -> Layer:
        weight = self.conv.weight.float().clone()
        if self.conv.bias is not None:
            return Layer(self.wiring, weight, self.conv.bias.float().clone())
        norm = self.norm.state_dict()  # type: ignore[union-attr]
        gain = norm["weight"].float() * (norm["running_var"].float() + 1e-5).rsqrt()
        weight *= gain[:, None, None, None]
        if self.skips:
            weight[:, :, 1, 1] += torch.eye(len(weight), device=weight.device)
        return Layer(self.wiring, weight, norm["bias"].float() - gain * norm["running_mean"])


class Network(nn.Module):
    def __init__(self, widths: Sequence[int], depths: Sequence[int], heads: Sequence[int]) -> None:
        super().__init__()
        self.arguments = {"widths": list(widths), "depths": list(depths), "heads": list(heads)}
        self.wiring = wire(widths, depths, heads)
        self.units = nn.ModuleList(
            Unit(layer, self.wiring[layer.source].channels if index else 3, index >= len(self.wiring) - 3)
            for index, layer in enumerate(self.wiring)
        )

    def forward(self, pixels: Tensor, convolve: Convolve | None = None) -> Tensor:
        """(B, cells, 16) for (B, C, H, W) grey levels from 0 to 255."""
        maps: list[Tensor] = []
        for layer, unit in zip(self.wiring, self.units, strict=True):
            maps.append(finish_layer(layer, unit(maps[layer.source] if maps else normalised(pixels), convolve), maps))
        return flattened(maps)

    def folded(self) -> list[Layer]:
        return [unit.folded() for unit in self.units]  # type: ignore[operator]

    @property
    def reach(self) -> int:
        """How far beyond its own cell, in pixels, a prediction can depend on the image."""
        strides, reaches = {-1: 1}, {-1: 0}
        for index, layer in enumerate(self.wiring):
            strides[index] = strides[layer.source] * layer.step
            reaches[index] = reaches[layer.source] + layer.padding * strides[layer.source]
            if layer.coarser is not None:
                reaches[index] = max(reaches[index], reaches[layer.coarser] + strides[index])
        return max(reaches.values())
