"""A convolutional network in the style of LeNet."""

from collections.abc import Sequence
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from msgspec import Meta
from torch import Tensor, nn

from facedet_torch.classifiers.base import centred
from facedet_torch.classifiers.descent import NeuralNetwork
from facedet_torch.settings import between, typed
from facedet_torch.windows import Windows

Width = Annotated[int, between(1, 1024)]


class CNN(NeuralNetwork, name="cnn"):
    """Two stages of convolution and max pooling, then two dense layers, of the three `widths`.

    The dense layers are held as convolutions. With no preprocessing, neighbouring windows share all
    their work, and the network runs once over the whole pyramid.
    """

    @typed
    def __init__(self, widths: Annotated[Sequence[Width], Meta(min_length=3, max_length=3)], **common: Any) -> None:
        super().__init__(**common)
        first, second, dense = widths
        self.layers = nn.Sequential(
            *(nn.Conv2d(1, first, 5), nn.MaxPool2d(2), self.activation()),
            *(nn.Conv2d(first, second, 3), nn.MaxPool2d(2), self.activation()),
            *(nn.Conv2d(second, dense, 3), self.activation(), nn.Conv2d(dense, 1, 1)),
        ).to(memory_format=torch.channels_last)

    def forward(self, windows: Windows) -> Tensor:
        if windows.preprocessing == "none" and windows.cover_the_canvas:
            return windows.dense(self._everywhere)[:, 0, 0]
        return super().forward(windows)

    def _everywhere(self, canvas: Tensor) -> Tensor:
        """Where pooling would skip positions, the layers after it spread their taps instead."""
        maps = centred(canvas)
        spread = 1
        for layer in self.layers:
            if isinstance(layer, nn.Conv2d):
                maps = F.conv2d(maps, layer.weight, layer.bias, dilation=spread)
            elif isinstance(layer, nn.MaxPool2d):
                maps = torch.maximum(maps[:, :, :-spread], maps[:, :, spread:])
                maps = torch.maximum(maps[..., :-spread], maps[..., spread:])
                spread = 2 * spread
            else:
                maps = layer(maps)
        return maps

    def pictures(self) -> dict[str, Tensor]:
        filters = self.layers.get_parameter("0.weight")[:16, 0]
        filters = F.pad(filters, (0, 1, 0, 1, 0, 16 - len(filters)))
        return {"first-layer filters": filters.reshape(4, 4, 6, 6).transpose(1, 2).reshape(24, 24)}
