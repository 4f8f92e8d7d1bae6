"""The Triton back end of the scan."""

from facedet_torch.jit.nms import nms
from facedet_torch.windows.cuda.boosted import cascade
from facedet_torch.windows.cuda.directions import direction_distance
from facedet_torch.windows.cuda.resampling import resample
from facedet_torch.windows.cuda.scan import fuses_projection, lookup, preprocess, project
from facedet_torch.windows.reference import correlate, hog_dots, jets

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
