"""The Sparse Network of Winnows (Roth, Yang and Ahuja)."""

from typing import Annotated, Any

import torch
import torch.nn.functional as F
from torch import Tensor

from facedet_torch.classifiers.base import Classifier, Epochs, Examples
from facedet_torch.settings import between, typed
from facedet_torch.windows import Windows


class SNoW(Classifier, name="snow"):
    """Two linear targets over (position, grey level) features: face activation minus non-face activation.

    A feature links to a target when it is first seen in one of that target's positives. A target that
    misses a positive multiplies its active weights by `alpha`; one that fires on a negative, by `beta`.
    With `average`, the weights kept are the mean over the training, which evens out the last mistakes.
    """

    boundary = 0.0
    weights: Tensor  # (positions · levels, 2): face, non-face. Zero is no link.

    @typed
    def __init__(
        self,
        levels: Annotated[int, between(2, 256)],
        alpha: Annotated[float, between(1, 10)],
        beta: Annotated[float, between(0.01, 1)],
        theta: Annotated[float, between(1e-3, 1e3)],
        epochs: Epochs,
        batch: Annotated[int, between(1, 1024)],
        average: bool,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.levels = levels
        self.alpha = alpha
        self.beta = beta
        self.theta = theta
        self.epochs = epochs
        self.batch = batch
        self.average = average
        self.register_buffer("weights", torch.zeros(self.size**2 * levels, 2))

    def fit(self, examples: Examples) -> None:
        pixels = examples.windows.quantized().flatten(1)
        positions = self.levels * torch.arange(self.size**2, device=pixels.device)
        weights = torch.zeros_like(self.weights)
        total = torch.zeros_like(self.weights)
        steps = 0
        pixels = (pixels.short() * (self.levels / 256)).to(torch.uint8)
        for _ in range(self.epochs):
            self.weights = weights
            for step, batch in enumerate(examples.batches(self.batch)):
                self.update(positions + pixels[batch], examples.is_face[batch])
                if step % 8 == 0:
                    total, steps = total + weights, steps + 1
            self.weights = total / steps if self.average else weights
            examples.after_pass()

    def update(self, features: Tensor, is_face: Tensor) -> None:
        """One Winnow step for (B, positions) active features. The batch's mistakes multiply together."""
        positive = torch.stack([is_face, ~is_face], 1)
        weights = self.weights.view(-1)
        own = (2 * features + ~is_face[:, None]).flatten()
        weights[own[weights[own] == 0]] = 3 * self.theta / self.size**2
        fires = F.embedding_bag(features, self.weights, mode="sum") > self.theta
        example, target = (fires != positive).nonzero().T
        if len(example):
            factors = torch.where(positive[example, target], self.alpha, self.beta).repeat_interleave(self.size**2)
            weights.scatter_reduce_(0, (2 * features[example] + target[:, None]).flatten(), factors, "prod")

    def forward(self, windows: Windows) -> Tensor:
        return windows.lookup(self._table())

    def pictures(self) -> dict[str, Tensor]:
        table = self._table().sign()
        vote = (table * torch.linspace(-1, 1, self.levels, device=table.device)).sum(1)
        return {"bright or dark votes for a face": vote.view(self.size, self.size)}

    def _table(self) -> Tensor:
        return (self.weights[:, 0] - self.weights[:, 1]).view(-1, self.levels)
