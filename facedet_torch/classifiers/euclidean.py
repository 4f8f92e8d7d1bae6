"""The paper's bE."""

from torch import Tensor

from facedet_torch.classifiers.base import MeanFace
from facedet_torch.windows import Windows


class Euclidean(MeanFace, name="euclidean"):
    """Minus the squared distance to the mean face."""

    def forward(self, windows: Windows) -> Tensor:
        return -windows.project((self.template - self.template.mean())[None]).squared_distance(self.template)
