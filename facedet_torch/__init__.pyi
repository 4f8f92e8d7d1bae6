from . import detectors as detectors
from .detector import Detector as Detector
from .detectors import load as load
from .detectors.onnx import export_onnx as export_onnx
from .errors import InputError as InputError
from .images import read_image as read_image
from .images.aligning import align as align
from .images.drawing import draw as draw
from .structures import Detections as Detections

__version__: str
