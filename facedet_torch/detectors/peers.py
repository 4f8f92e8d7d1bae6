"""Other projects' detectors behind our interface, to measure against. They run on the CPU."""

import os
import threading
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from facedet_torch.boxes import longer_side
from facedet_torch.detector import Detector, Search
from facedet_torch.errors import InputError, require
from facedet_torch.images import to_grey, to_rgb
from facedet_torch.structures import Detections

YUNET_FILE = "face_detection_yunet_2023mar.onnx"


class Peer(Detector):
    module: str

    def __init__(self, root: str | os.PathLike | None = None) -> None:
        super().__init__()
        self.root = root
        self._local = threading.local()
        self.engine()  # so that a missing library or file is told at once

    @classmethod
    def is_installed(cls) -> bool:
        return find_spec(cls.module) is not None

    def engine(self) -> Any:
        """One for each thread, since these keep state between calls."""
        if not hasattr(self._local, "engine"):
            self._local.engine = self.build(require(self.module, self.name, "peers"))
        return self._local.engine

    def build(self, library: Any) -> Any:
        raise NotImplementedError

    def find(self, pixels: Tensor, search: Search) -> tuple[Any, Any, Any]:
        """Boxes, scores, and landmarks or None."""
        raise NotImplementedError

    def detect(self, images: Sequence[Tensor], search: Search) -> list[Detections]:
        return [self._detect(pixels.cpu(), search) for pixels in images]

    def _detect(self, pixels: Tensor, search: Search) -> Detections:
        boxes, scores, points = self.find(pixels, search)
        boxes = _tensor(boxes).view(-1, 4)
        size = longer_side(boxes)
        _, height, width = pixels.shape
        clipped = boxes.clamp(min=0).minimum(torch.tensor([width, height, width, height]))
        found = Detections(
            clipped, _tensor(scores).flatten(), None if points is None else _tensor(points).view(-1, 5, 2)
        )
        found = found[(found.scores > search.threshold) & (size >= (search.min_size or 0)) & (size <= search.max_size)]
        return found[found.scores.argsort(descending=True, stable=True)[: search.max_faces]]

    def __reduce__(self) -> tuple:
        return type(self), (self.root,), {"threshold": self.threshold}


def _tensor(values: Any) -> Tensor:
    return torch.from_numpy(np.array(values, np.float32))


def _interleaved(pixels: Tensor) -> np.ndarray:
    return to_rgb(pixels).permute(1, 2, 0).contiguous().numpy()


def _corners(boxes: Any) -> np.ndarray:
    boxes = np.reshape(boxes, (-1, 4))
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


class YuNet(Peer):
    name, module, threshold, lowest_threshold = "yunet", "cv2", 0.6, 0.02

    def build(self, library: Any) -> Any:
        if self.root is None:
            hub = require("huggingface_hub", "fetching YuNet", "peers")
            try:
                path = Path(hub.hf_hub_download("opencv/face_detection_yunet", YUNET_FILE))
            except Exception as error:  # the hub's client raises many kinds
                raise InputError(
                    f"cannot fetch {YUNET_FILE} from Hugging Face; set peers_root to its folder"
                ) from error
        elif not (path := Path(self.root).expanduser() / YUNET_FILE).is_file():
            raise InputError(f"no {YUNET_FILE} in peers_root, {self.root}")
        library.utils.logging.setLogLevel(library.utils.logging.LOG_LEVEL_ERROR)
        return library, library.FaceDetectorYN.create(str(path), "", (320, 320), self.threshold, 0.45, 2**30)

    def find(self, pixels: Tensor, search: Search) -> tuple[Any, Any, Any]:
        cv2, network = self.engine()
        network.setInputSize((pixels.shape[2], pixels.shape[1]))
        network.setScoreThreshold(max(search.threshold, 0.0))
        faces = network.detect(cv2.cvtColor(_interleaved(pixels), cv2.COLOR_RGB2BGR))[1]
        faces = np.zeros((0, 15)) if faces is None else faces
        return _corners(faces[:, :4]), faces[:, 14], faces[:, 4:14]


class Haar(Peer):
    """OpenCV's default cascade, at a scale step of 1.1. The score is the number of windows that agree."""

    name, module, threshold, lowest_threshold = "haar", "cv2", 3.0, 1.0

    def build(self, library: Any) -> Any:
        return library.CascadeClassifier(library.data.haarcascades + "haarcascade_frontalface_default.xml")

    def find(self, pixels: Tensor, search: Search) -> tuple[Any, Any, Any]:
        smallest = (round(search.min_size or 24),) * 2
        neighbours = int(min(max(search.threshold, 1), 1e6))
        boxes, votes = self.engine().detectMultiScale2(to_grey(pixels).numpy(), 1.1, neighbours, minSize=smallest)
        return _corners(boxes), votes, None


class HOG(Peer):
    """dlib's detector, whose window is 80 px. The image is doubled once, unless min_size is that or more."""

    name = "hog"
    module = "dlib"
    threshold = 0.0
    lowest_threshold = -0.8

    def build(self, library: Any) -> Any:
        return library.get_frontal_face_detector()

    def find(self, pixels: Tensor, search: Search) -> tuple[Any, Any, Any]:
        doublings = int((search.min_size or 0) < 80)
        boxes, scores, _ = self.engine().run(_interleaved(pixels), doublings, max(search.threshold, -2.0))
        return [[box.left(), box.top(), box.right(), box.bottom()] for box in boxes], scores, None


class MTCNN(Peer):
    name, module, threshold, lowest_threshold = "mtcnn", "facenet_pytorch", 0.7, 0.3

    def engine(self) -> Any:
        if not self.is_installed():  # it pins an old torch, so no extra can hold it
            raise InputError("mtcnn needs facenet_pytorch: run pip install --no-deps facenet-pytorch")
        return super().engine()

    def build(self, library: Any) -> Any:
        return library.MTCNN(keep_all=True)

    def find(self, pixels: Tensor, search: Search) -> tuple[Any, Any, Any]:
        network = self.engine()
        network.thresholds = [0.6, 0.7, max(search.threshold, 0.0)]
        network.min_face_size = search.min_size or 20
        if min(pixels.shape[1:]) < network.min_face_size:
            return [], [], []
        found = network.detect(_interleaved(pixels), landmarks=True)
        return ([], [], []) if found[0] is None else found
