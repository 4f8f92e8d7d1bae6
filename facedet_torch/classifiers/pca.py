"""Distance from the space of eigenfaces (Sirovich and Kirby)."""

from typing import Annotated, Any

import torch
from msgspec import Meta
from torch import Tensor

from facedet_torch.classifiers.base import Examples, MeanFace
from facedet_torch.settings import between, typed
from facedet_torch.windows import Windows


class PCA(MeanFace, name="pca"):
    """Minus the reconstruction error ‖x - mean‖² - Σy², where y are the projections on the eigenfaces.

    `components` is their number or, below 1, the share of the variance that they must explain.
    """

    eigenfaces: Tensor

    @typed
    def __init__(
        self, components: Annotated[int, between(0, 400)] | Annotated[float, Meta(gt=0, lt=1)], **common: Any
    ) -> None:
        super().__init__(**common)
        self.components = components
        self.register_buffer("eigenfaces", torch.zeros(0, self.size, self.size))

    def fit(self, examples: Examples) -> None:
        super().fit(examples)
        centred = (examples.faces.pixels() - self.template).flatten(1).cpu().double()
        variances, vectors = (part.flip(-1) for part in torch.linalg.eigh(centred.T @ centred))
        count = int(self.components)
        if 0 < self.components < 1:
            count = int((variances.cumsum(0) < self.components * variances.sum()).sum()) + 1
        vectors = vectors.T[:count]
        vectors = vectors * vectors.gather(1, vectors.abs().argmax(1, keepdim=True)).sign()  # a fixed sign
        self.eigenfaces = vectors.float().to(self.template.device).view(-1, self.size, self.size)

    def forward(self, windows: Windows) -> Tensor:
        projection = windows.project(torch.cat([(self.template - self.template.mean())[None], self.eigenfaces]))
        y = projection.dots[1:] - (self.eigenfaces * (self.template - 128)).sum((1, 2))[:, None]
        return y.square().sum(0) - projection.squared_distance(self.template)

    def pictures(self) -> dict[str, Tensor]:
        return super().pictures() | {f"eigenface {k}": face for k, face in enumerate(self.eigenfaces[:8], 1)}
