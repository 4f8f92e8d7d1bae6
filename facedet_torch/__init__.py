"""Face detection as batched tensor operations, on CPU or CUDA."""

from facedet_torch.detectors import Detector, load
from facedet_torch.errors import InputError
from facedet_torch.images import read_image
from facedet_torch.structures import Detections

__all__ = ["Detections", "Detector", "InputError", "load", "read_image"]
