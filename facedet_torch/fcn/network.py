"""The trainable form of `fcn`: convolutions with batch norm, which fold into plain layers for use."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated

import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from facedet_torch.fcn.layers import IMAGE, LOGIT, OUTPUTS, PATCH, Layer, LayerSpec, map_strides, output_strides
from facedet_torch.fcn.reference import finish_layer, flattened, normalised
from facedet_torch.settings import between, typed

Convolve = Callable[[Tensor, Tensor], Tensor]  # a faster 3×3 convolution, of maps and weights
Width = Annotated[int, Meta(ge=16, le=256, multiple_of=16)]
Widths = Annotated[Sequence[Width], Meta(min_length=4, max_length=4)]
Depths = Annotated[Sequence[Annotated[int, between(0, 32)]], Meta(min_length=4, max_length=4)]
Heads = Annotated[Sequence[Annotated[int, between(1, 32)]], Meta(min_length=2, max_length=3)]

FACE_PRIOR = 1e-3  # the score that every cell starts from


def layer_specs(widths: Sequence[int], depths: Sequence[int], heads: Sequence[int]) -> list[LayerSpec]:
    """A backbone with stages at strides 4, 8, 16 and 32, a top-down path back to 8 or 4, and an output at each."""
    specs: list[LayerSpec] = []

    def add(spec: LayerSpec, then: int = 0) -> int:
        """Append a layer and `then` 3×3 ones of its width. Returns the last one's index."""
        specs.append(spec)
        for _ in range(then):
            specs.append(LayerSpec(len(specs) - 1, spec.channels, 3))
        return len(specs) - 1

    stages = [add(LayerSpec(IMAGE, widths[0], PATCH, step=PATCH), then=depths[0])]
    for width, depth in zip(widths[1:], depths[1:], strict=True):
        stages.append(add(LayerSpec(stages[-1], width, 3, step=2), then=depth))
    tops = [stages[-1]]
    for stage, width, depth in zip(stages[-2::-1], widths[-2::-1], heads[::-1], strict=False):
        narrowed = add(LayerSpec(tops[0], width, 1, relu=False))
        tops.insert(0, add(LayerSpec(stage, width, 3, coarser=narrowed), then=depth - 1))
    for top in tops:
        add(LayerSpec(top, OUTPUTS, 1, relu=False, is_output=True))
    return specs


class Unit(nn.Module):
    """A convolution. One that keeps its shape also adds its input, which folds into its centre tap."""

    def __init__(self, spec: LayerSpec, inputs: int) -> None:
        super().__init__()
        self.spec = spec
        self.conv = nn.Conv2d(inputs, spec.channels, spec.kernel, spec.step, spec.padding, bias=spec.is_output)
        self.norm = None if spec.is_output else nn.BatchNorm2d(spec.channels, momentum=0.03)
        if self.conv.bias is not None:
            nn.init.normal_(self.conv.weight, std=0.01)
            nn.init.zeros_(self.conv.bias)
            nn.init.constant_(self.conv.bias[LOGIT], math.log(FACE_PRIOR / (1 - FACE_PRIOR)))
        elif self.norm and spec.keeps_shape:
            nn.init.constant_(self.norm.weight, 0.5)

    def forward(self, source: Tensor, convolve: Convolve | None = None) -> Tensor:
        sums = convolve(source, self.conv.weight) if convolve and self.spec.keeps_shape else self.conv(source)
        sums = self.norm(sums) if self.norm else sums
        return sums.add_(source) if self.spec.keeps_shape else sums

    @torch.no_grad()
    def folded(self) -> Layer:
        weight = self.conv.weight.float()
        if self.conv.bias is not None:
            return Layer(self.spec, weight.clone(), self.conv.bias.float().clone())
        assert self.norm
        norm = {name: tensor.float() for name, tensor in self.norm.state_dict().items()}
        statistics = norm["running_mean"], norm["running_var"], self.norm.eps
        fused = fuse_conv_bn_weights(weight, None, *statistics, norm["weight"], norm["bias"])
        weight, bias = (part.detach() for part in fused)
        if self.spec.keeps_shape:
            weight[:, :, 1, 1] += torch.eye(len(weight), device=weight.device)
        return Layer(self.spec, weight, bias)


class Network(nn.Module):
    """`conf/model/fcn.yaml` explains the arguments."""

    @typed
    def __init__(self, widths: Widths, depths: Depths, heads: Heads) -> None:
        super().__init__()
        self.arguments = {"widths": list(widths), "depths": list(depths), "heads": list(heads)}
        self.specs = layer_specs(widths, depths, heads)
        self.strides = output_strides(self.specs)
        self.units = nn.ModuleList()
        for spec in self.specs:
            self.units.append(Unit(spec, inputs=3 if spec.source == IMAGE else self.specs[spec.source].channels))

    def forward(self, pixels: Tensor, convolve: Convolve | None = None) -> Tensor:
        """(B, cells, OUTPUTS) for (B, C, H, W) grey levels from 0 to 255."""
        maps: list[Tensor] = []
        for spec, unit in zip(self.specs, self.units, strict=True):
            source = maps[spec.source] if maps else normalised(pixels)
            maps.append(finish_layer(spec, unit(source, convolve), maps))
        return flattened(maps[-len(self.strides) :])

    def folded(self) -> list[Layer]:
        return [unit.folded() for unit in self.units]  # type: ignore[operator]

    @property
    def reach(self) -> int:
        """How far beyond its own cell, in pixels, a prediction can depend on the image."""
        strides = map_strides(self.specs)
        reaches = {IMAGE: 0}
        for index, spec in enumerate(self.specs):
            reaches[index] = reaches[spec.source] + spec.padding * strides[spec.source]
            if spec.coarser is not None:
                reaches[index] = max(reaches[index], reaches[spec.coarser] + strides[index])
        return max(reaches.values())
