"""The Numba back end of `fcn`."""

from facedet_torch.fcn.cpu.decoding import gather, shortlist
from facedet_torch.fcn.cpu.inference import predict, prepare
from facedet_torch.fcn.cpu.pixels import downsample

__all__ = ["downsample", "gather", "predict", "prepare", "shortlist"]
