"""A feed-forward network."""

import itertools
from collections.abc import Sequence
from typing import Annotated, Any

from torch import Tensor, nn

from facedet_torch.classifiers.descent import NeuralNetwork
from facedet_torch.settings import between, typed


class MLP(NeuralNetwork, name="mlp"):
    """Fully connected layers of the `hidden` widths, over the preprocessed pixels."""

    @typed
    def __init__(self, hidden: Sequence[Annotated[int, between(1, 4096)]], **common: Any) -> None:
        super().__init__(**common)
        widths = [self.size**2, *hidden]
        self.layers = nn.Sequential(nn.Flatten())
        for inputs, outputs in itertools.pairwise(widths):
            self.layers.extend([nn.Linear(inputs, outputs), self.activation()])
        self.layers.append(nn.Linear(widths[-1], 1))

    def pictures(self) -> dict[str, Tensor]:
        weights = self.layers.get_parameter("1.weight")
        strongest = weights[weights.norm(dim=1).argsort(descending=True)[:2]]
        return {f"a first-layer unit ({k})": unit.view(self.size, self.size) for k, unit in enumerate(strongest, 1)}
