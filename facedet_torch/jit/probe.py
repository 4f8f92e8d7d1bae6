"""One small launch, which needs all that our Triton kernels do: the compilers, the driver and the tensor cores."""

import torch
import triton
import triton.language as tl

from facedet_torch.jit.launching import OPTIONS, launching_on

SIDE = 16


def agrees_with_torch(device: torch.device) -> bool:
    """On small whole numbers, whose products are exact."""
    matrix = (torch.arange(SIDE * SIDE) % 7).view(SIDE, SIDE).float()
    square = torch.zeros(SIDE, SIDE, device=device)
    with launching_on(square):
        square_kernel[(1,)](matrix.to(device, torch.float16), square, SIDE, **OPTIONS)
    return torch.equal(square.cpu(), matrix @ matrix)


@triton.jit
def square_kernel(matrix: tl.tensor, out: tl.tensor, side: tl.constexpr) -> None:
    places = tl.arange(0, side)[:, None] * side + tl.arange(0, side)[None, :]
    values = tl.load(matrix + places)
    tl.store(out + places, tl.dot(values, values))
