"""Numba mirrors of `ops.scan`; `network` mirrors `ops.network`."""

from facedet_torch.kernels.cpu.boosted import cascade
from facedet_torch.kernels.cpu.boxes import suppress
from facedet_torch.kernels.cpu.directions import direction_distance
from facedet_torch.kernels.cpu.linear import correlate
from facedet_torch.kernels.cpu.pyramid import resample
from facedet_torch.kernels.cpu.windows import levels, lookup, project

__all__ = ["cascade", "correlate", "direction_distance", "levels", "lookup", "project", "resample", "suppress"]
