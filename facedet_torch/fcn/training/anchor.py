"""Keeping what a model knew while it is fine-tuned.

Its weights are pulled back towards where they started (L2-SP). And some crops of each batch show
ordinary pictures, on which it must predict what its starting point does (knowledge distillation).
"""

import copy

import torch

from facedet_torch.fcn.network import Network


class Anchor:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.start = copy.deepcopy(network).eval().requires_grad_(False)

    @torch.no_grad()
    def pull(self, share: float) -> None:
        """Move the weights this share of the way back."""
        torch._foreach_lerp_(list(self.network.parameters()), list(self.start.parameters()), share)
