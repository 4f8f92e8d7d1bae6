"""The paper's bC."""

import math

import torch.nn.functional as F
from torch import Tensor

from facedet_torch.classifiers.base import MeanFace
from facedet_torch.windows import Windows


class Correlation(MeanFace, name="correlation"):
    """The correlation coefficient with the mean face; 0 for a blank window."""

    def forward(self, windows: Windows) -> Tensor:
        direction = F.normalize(self.template - self.template.mean(), dim=(0, 1))  # type: ignore[arg-type]
        dots, _, spread = windows.project(direction[None])
        # Whole grey levels have a spread of about 1 or more, or else of none.
        return F.threshold(spread, 0.5, math.inf).rsqrt_().mul_(dots[0])
