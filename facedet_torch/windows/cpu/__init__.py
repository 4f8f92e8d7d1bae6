"""The Numba back end of the scan."""

from facedet_torch.jit.nms import nms
from facedet_torch.windows.cpu.boosted import cascade
from facedet_torch.windows.cpu.directions import direction_distance
from facedet_torch.windows.cpu.gabor import jets
from facedet_torch.windows.cpu.hog import hog_dots
from facedet_torch.windows.cpu.linear import correlate
from facedet_torch.windows.cpu.resampling import resample
from facedet_torch.windows.cpu.scan import fuses_projection, lookup, preprocess, project

__all__ = [
    "cascade",
    "correlate",
    "direction_distance",
    "fuses_projection",
    "hog_dots",
    "jets",
    "lookup",
    "nms",
    "preprocess",
    "project",
    "resample",
]
