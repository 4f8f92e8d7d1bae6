"""The Numba back end of `fcn`."""

from facedet_torch.fcn.cpu.decoding import candidates, hits, select
from facedet_torch.fcn.cpu.inference import predict, prepare
from facedet_torch.fcn.cpu.pixels import downsample

__all__ = ["candidates", "downsample", "hits", "predict", "prepare", "select"]
