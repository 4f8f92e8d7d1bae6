"""Triton mirrors of `ops.scan`; `network` mirrors `ops.network`."""

from facedet_torch.kernels.cuda.boosted import cascade
from facedet_torch.kernels.cuda.directions import direction_distance
from facedet_torch.kernels.cuda.pyramid import resample
from facedet_torch.kernels.cuda.windows import levels, lookup, project
from facedet_torch.ops.scan import correlate, suppress

__all__ = ["cascade", "correlate", "direction_distance", "levels", "lookup", "project", "resample", "suppress"]
