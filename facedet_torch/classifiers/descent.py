"""What the neural networks share: training by backpropagation."""

from typing import Annotated, Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from facedet_torch.classifiers.base import Classifier, Epochs, Examples, centred
from facedet_torch.settings import between, typed
from facedet_torch.windows import Windows

ACTIVATIONS = {"sigmoid": nn.Sigmoid, "tanh": nn.Tanh, "relu": nn.ReLU}


class NeuralNetwork(Classifier):
    """`layers` map (B, 1, 20, 20) centred pixels to one logit each."""

    boundary = 0.0
    layers: nn.Sequential

    @typed
    def __init__(
        self,
        activation: Literal["sigmoid", "tanh", "relu"],
        epochs: Epochs,
        batch: Annotated[int, between(1, 65_536)],
        learning_rate: Annotated[float, between(1e-9, 10)],
        weight_decay: Annotated[float, between(0, 10)],
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.activation = ACTIVATIONS[activation]
        self.epochs = epochs
        self.batch = batch
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay

    def fit(self, examples: Examples) -> None:
        pixels = examples.windows.pixels()[:, None]
        labels = examples.is_face.float()
        self.cpu().apply(lambda layer: getattr(layer, "reset_parameters", lambda: None)())
        self.to(pixels.device).requires_grad_(True)
        optimizer = torch.optim.AdamW(self.parameters(), weight_decay=self.weight_decay)
        epochs = max(1, round(self.epochs * examples.effort))
        steps = epochs * -(-len(labels) // self.batch)
        step = 0
        for _ in range(epochs):
            for batch in examples.batches(self.batch):
                step += 1
                warm_up = 10 * step / steps
                decay = 1.1 * (1 - step / (steps + 1))
                optimizer.param_groups[0]["lr"] = self.learning_rate * min(warm_up, decay)
                inputs = centred(pixels[batch])
                if self.template_preprocessing == "none":
                    inputs = _relit(inputs)
                F.binary_cross_entropy_with_logits(self.layers(inputs).flatten(), labels[batch]).backward()
                optimizer.step()
                optimizer.zero_grad()
            examples.after_pass()
        self.requires_grad_(False)

    def forward(self, windows: Windows) -> Tensor:
        return windows.map_pixels(lambda tile: self.layers(centred(tile)[:, None]).flatten(), pixels=2**19)


def _relit(inputs: Tensor) -> Tensor:
    """With no preprocessing to even out the light, the network has to see it vary."""
    gain, offset, across, down = torch.randn(4, len(inputs), 1, 1, 1).to(inputs.device)
    ramp = torch.linspace(-0.25, 0.25, inputs.shape[-1], device=inputs.device)
    lit = (inputs + 1) * (0.3 * gain - 0.15 + across * ramp + down * ramp[:, None] / 2).exp()
    return (lit - 1 + 0.15 * offset).clamp(-1, 1)
