"""Muon (Jordan et al., 2024) for convolutions: momentum, made orthogonal.

`torch.optim.Muon` takes only matrices, one at a time and in bfloat16, which many processors emulate slowly.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315  # the coefficients of its quintic
UPDATE_RMS = 0.2  # about that of AdamW, so that its rate and decay suit this too


class Muon(torch.optim.Optimizer):
    """Each filter bank counts as a matrix with a row for each output channel."""

    def __init__(
        self,
        weights: Iterable[Tensor],
        lr: float,
        weight_decay: float,
        momentum: float = 0.95,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.dtype = dtype  # of the matrix products
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        weights = group["params"]
        gradients = [weight.grad for weight in group["params"]]
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["velocity"] = torch.zeros_like(weight)
        velocities = [self.state[weight]["velocity"] for weight in weights]
        torch._foreach_lerp_(velocities, gradients, 1 - group["momentum"])
        torch._foreach_lerp_(gradients, velocities, group["momentum"])  # Nesterov
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        for rows in sorted({len(weight) for weight in weights}):
            self._update([weight for weight in weights if len(weight) == rows], group["lr"])

    def _update(self, weights: list[Tensor], rate: float) -> None:
        """Of layers with as many outputs. Padding with zeros changes no singular vector, so they share each product."""
        rows = len(weights[0])
        columns = [weight[0].numel() for weight in weights]
        stack = weights[0].new_zeros(len(weights), rows, max(columns), dtype=self.dtype)
        views = [
            layer[:, :length].unflatten(1, weight.shape[1:])
            for layer, length, weight in zip(stack, columns, weights, strict=True)
        ]
        torch._foreach_copy_(views, [weight.grad for weight in weights])  # type: ignore[misc]
        stack.copy_(orthogonalised(stack))
        for weight, update, length in zip(weights, views, columns, strict=True):
            weight.sub_(update, alpha=rate * UPDATE_RMS * max(rows, length) ** 0.5)


def orthogonalised(matrices: Tensor) -> Tensor:
    """(B, rows, columns), with singular values pushed towards one."""
    a, b, c = NEWTON_SCHULZ
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
