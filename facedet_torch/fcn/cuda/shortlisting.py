"""The hits of a pass in one launch. Each block of cells claims as many places in the list as it needs."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from facedet_torch.fcn.gathering import Shortlist
from facedet_torch.fcn.layers import LOGIT, OUTPUTS, covering
from facedet_torch.jit.launching import OPTIONS, launching_on

CELLS = 256  # that one program looks at


def shortlist(predictions: Tensor, min_logit: float, room: int) -> Shortlist:
    count = predictions.numel() // OUTPUTS
    cells = predictions.new_empty(room, dtype=torch.int64)
    found = Shortlist(cells, predictions.new_empty(room, OUTPUTS), cells.new_zeros(()))
    with launching_on(predictions):
        shortlist_kernel[(covering(count, CELLS),)](
            predictions, count, min_logit, *found, room, OUTPUTS, LOGIT, CELLS, **OPTIONS
        )
    return found


@triton.jit(do_not_specialize=["count", "room"])
def shortlist_kernel(
    predictions: tl.tensor,
    count: tl.tensor,
    min_logit: tl.tensor,
    cells: tl.tensor,
    chosen: tl.tensor,
    total: tl.tensor,
    room: tl.tensor,
    outputs: tl.constexpr,
    logit: tl.constexpr,
    block: tl.constexpr,
) -> None:
    cell = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    is_hit = (cell < count) & (tl.load(predictions + cell * outputs + logit, cell < count, 0.0) > min_logit)
    hits = tl.sum(is_hit.to(tl.int64))
    if hits > 0:
        place = tl.atomic_add(total, hits) + tl.cumsum(is_hit.to(tl.int32)) - 1
        fits = is_hit & (place < room)
        output = tl.arange(0, outputs)[None, :]
        values = tl.load(predictions + cell[:, None] * outputs + output, fits[:, None], 0.0)
        tl.store(cells + place, cell, fits)
        tl.store(chosen + place[:, None] * outputs + output, values, fits[:, None])
