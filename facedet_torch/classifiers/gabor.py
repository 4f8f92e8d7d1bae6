"""Gabor magnitudes at the eyes."""

import math
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from torch import Tensor

from facedet_torch.classifiers.base import Classifier, Examples
from facedet_torch.settings import between, typed
from facedet_torch.windows import Windows
from facedet_torch.windows.filters import ORIENTATIONS, complex_magnitudes, gabor_factors, separable_weights

SCALES = 5
STEP = 3
LEFT_EYE = 15  # its y and x in the window
EYES = ((0, 0), (0, 30 // STEP))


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
            across, down = separable_weights(gabor_factors(frequency))
            self.register_buffer(f"across{scale}", across, persistent=False)
            self.register_buffer(f"down{scale}", down, persistent=False)
        self.halo = STEP * math.ceil((across.shape[-1] // 2 + 1 - LEFT_EYE) / STEP)
        self.register_buffer("template", torch.zeros(len(EYES), SCALES * ORIENTATIONS))

    def fit(self, examples: Examples) -> None:
        self.template = torch.cat([self.jets(batch) for batch in examples.faces.in_batches(64)]).mean(0)

    def forward(self, windows: Windows) -> Tensor:
        direction = F.normalize(self.template.flatten() - self.template.mean(), dim=0)

        def correlation(jets: Tensor) -> Tensor:
            jets = jets.flatten(1)
            jets -= jets.mean(1, keepdim=True)
            # A blank window holds only rounding noise, which the floor keeps near a score of 0.
            return jets @ direction / jets.norm(dim=1).clamp(min=0.1)

        return windows.dense(self._magnitudes, EYES, correlation)

    def jets(self, windows: Windows) -> Tensor:
        """(N, 2, 40): the magnitudes at the two eyes, finest scale first."""
        return windows.dense(self._magnitudes, EYES)

    def _magnitudes(self, canvas: Tensor) -> Tensor:
        canvas = canvas - 128
        maps = []
        for scale in range(SCALES):
            across, down = self.get_buffer(f"across{scale}"), self.get_buffer(f"down{scale}")
            margin = self.halo + LEFT_EYE - across.shape[-1] // 2
            inner = canvas[..., margin : canvas.shape[2] - margin + 1, margin : canvas.shape[3] - margin + 1]
            maps.append(complex_magnitudes(inner, across, down, STEP))
        return torch.cat(maps, 1)

    def pictures(self) -> dict[str, Tensor]:
        across, down = gabor_factors(self.frequencies[2])[1]
        left, right = self.template.view(len(EYES), SCALES, ORIENTATIONS)
        return {
            "one of 40 filters": torch.outer(down, across).real.float(),
            "left eye: scale by angle": left,
            "right eye: scale by angle": right,
        }
