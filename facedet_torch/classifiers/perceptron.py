"""Rosenblatt's perceptron."""

from typing import Annotated, Any

import torch
import torch.nn.functional as F
from torch import Tensor

from facedet_torch.classifiers.base import Classifier, Epochs, Examples, centred
from facedet_torch.settings import between, typed
from facedet_torch.windows import Windows


class Perceptron(Classifier, name="perceptron"):
    """A hyperplane: a missed face is added to the weights, and a false hit subtracted, times `rate`.

    The rule never settles on classes that overlap, so by default the weights are averaged over its steps.
    """

    boundary = 0.0
    weights: Tensor  # for each pixel, then the bias

    @typed
    def __init__(
        self,
        rate: Annotated[float, between(1e-9, 1e6)],
        epochs: Epochs,
        batch: Annotated[int, between(1, 1024)],
        average: bool,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.rate = rate
        self.epochs = epochs
        self.batch = batch
        self.average = average
        self.register_buffer("weights", torch.zeros(self.size**2 + 1))

    def fit(self, examples: Examples) -> None:
        patterns = F.pad(centred(examples.windows.pixels()).flatten(1), (0, 1), value=1)
        patterns *= (2 * examples.is_face - 1)[:, None]  # so that a mistake is w·x ≤ 0 in either class
        weights = torch.zeros_like(self.weights)
        total = torch.zeros_like(self.weights)
        steps = 0
        for _ in range(self.epochs):
            for batch in examples.batches(self.batch):
                x = patterns[batch]
                weights.addmv_(x.T, (x @ weights <= 0).float(), alpha=self.rate)
                total, steps = total + weights, steps + 1
            self.weights = total / steps if self.average else weights.clone()
            examples.after_pass()

    def forward(self, windows: Windows) -> Tensor:
        return self.affine(windows, self.weights[:-1], self.weights[-1])

    def pictures(self) -> dict[str, Tensor]:
        return {"weights": self.weights[:-1].view(self.size, self.size)}
