"""Gabor magnitudes at the eyes."""

import math
from collections.abc import Callable
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from torch import Tensor

from facedet_torch.classifiers.base import Classifier, Examples
from facedet_torch.settings import between, typed
from facedet_torch.windows import Windows
from facedet_torch.windows.filters import CELL, EYE, ORIENTATIONS, gabor_factors, separable_weights

SCALES = 5


class Gabor(Classifier, name="gabor"):
    """The correlation coefficient of 40 magnitudes at each eye with their means over the training faces.

    `wavelength` is the finest filter's, in pixels; each next one is √2 times as long. The filters reach
    past the window, so they run over whole levels, and no preprocessing applies.
    """

    size = 60
    template: Tensor  # (2, 40)

    @typed
    def __init__(self, wavelength: Annotated[float, between(2, 16)], **common: Any) -> None:
        super().__init__(**common)
        self.frequencies = [2 * math.pi / wavelength * 2 ** (-scale / 2) for scale in range(SCALES)]
        for scale, frequency in enumerate(self.frequencies):
            self.register_buffer(f"filters{scale}", separable_weights(gabor_factors(frequency)), persistent=False)
        radius = self.bank[-1].shape[1] // 2
        self.halo = CELL * math.ceil((radius + 1 - EYE) / CELL)
        self.register_buffer("template", torch.zeros(2, SCALES * ORIENTATIONS))

    @property
    def bank(self) -> list[Tensor]:
        return [self.get_buffer(f"filters{scale}") for scale in range(SCALES)]

    def fit(self, examples: Examples) -> None:
        self.template = torch.cat([self.jets(batch) for batch in examples.faces.in_batches(64)]).mean(0)

    def forward(self, windows: Windows) -> Tensor:
        direction = F.normalize(self.template.flatten() - self.template.mean(), dim=0)

        def correlation(jets: Tensor) -> Tensor:
            jets = jets.flatten(1)
            jets -= jets.mean(1, keepdim=True)
            # A blank window holds only rounding noise, which the floor keeps near a score of 0.
            return jets @ direction / jets.norm(dim=1).clamp(min=0.1)

        return self.jets(windows, correlation)

    def jets(self, windows: Windows, then: Callable[[Tensor], Tensor] = lambda jets: jets) -> Tensor:
        """(N, 2, 40): the magnitudes at the two eyes, finest scale first. `then` reduces a tile of them at a time."""
        return windows.kernels.jets(windows.canvas, windows.corners, windows.halo, self.bank, then)

    def pictures(self) -> dict[str, Tensor]:
        across, down = gabor_factors(self.frequencies[2])[1]
        left, right = self.template.view(2, SCALES, ORIENTATIONS)
        return {
            "one of 40 filters": torch.outer(down, across).real.float(),
            "left eye: scale by angle": left,
            "right eye: scale by angle": right,
        }
