"""Learning from a larger network, which also scores the faces that no label covers and gives every face landmarks."""

import torch
from torch import Tensor, nn

from facedet_torch.fcn.layers import Grid
from facedet_torch.fcn.network import Convolve, Network
from facedet_torch.fcn.training.loss import distillation_loss

TERM_WEIGHTS = 10, 2, 2


class Teacher(nn.Module):
    def __init__(self, network: Network, pupils_strides: tuple[int, ...], device: torch.device) -> None:
        super().__init__()
        self.network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.eval().requires_grad_(False)
        shared = min(network.strides, pupils_strides, key=len)
        # A finest map answers for all the small faces, so it matches only another finest map.
        self.strides = shared if network.strides == pupils_strides else shared[1:]

    def forward(self, pixels: Tensor, predictions: Tensor, convolve: Convolve | None) -> Tensor:
        """The losses of a pupil's predictions for these pixels."""
        cells = Grid(pixels.shape[2], pixels.shape[3], self.strides).cells
        return distillation_loss(predictions[:, -cells:], self.network(pixels, convolve)[:, -cells:], TERM_WEIGHTS)
