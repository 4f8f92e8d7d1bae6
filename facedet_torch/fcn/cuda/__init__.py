"""The Triton back end of `fcn`."""

from facedet_torch.fcn.cpu.decoding import candidates, select
from facedet_torch.fcn.cuda.inference import predict, prepare
from facedet_torch.fcn.cuda.pixels import downsample
from facedet_torch.fcn.reference import hits

__all__ = ["candidates", "downsample", "hits", "predict", "prepare", "select"]
