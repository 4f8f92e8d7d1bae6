"""The Triton back end of `fcn`."""

from facedet_torch.fcn.cuda.inference import predict, prepare
from facedet_torch.fcn.reference import candidates, downsample, select

__all__ = ["candidates", "downsample", "predict", "prepare", "select"]
