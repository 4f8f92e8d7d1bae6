"""The Triton back end of `fcn`."""

from facedet_torch.fcn.cpu.decoding import gather
from facedet_torch.fcn.cuda.inference import predict, prepare
from facedet_torch.fcn.cuda.pixels import downsample
from facedet_torch.fcn.cuda.shortlisting import shortlist

__all__ = ["downsample", "gather", "predict", "prepare", "shortlist"]
