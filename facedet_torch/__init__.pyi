from . import detectors as detectors
from .detector import Detector as Detector
from .detectors import load as load
from .errors import InputError as InputError
from .images import read_image as read_image
from .structures import Detections as Detections
