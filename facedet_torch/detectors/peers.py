"""Other projects' detectors behind our interface, to measure against. They run on the CPU."""

import os
import threading
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from facedet_torch.detector import Search
from facedet_torch.detectors.foreign import Foreign
from facedet_torch.errors import InputError, require
from facedet_torch.images import to_grey, to_rgb

YUNET_FILE = "face_detection_yunet_2023mar.onnx"


class Peer(Foreign):
    """One that a library provides."""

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

    def __reduce__(self) -> tuple:
        return type(self), (self.root,), {"threshold": self.threshold}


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


class SCRFD(Peer):
    """InsightFace's (Guo et al., 2022), on ONNX Runtime and at full size.

    Its weights are for non-commercial research, so the user supplies them: `root` is the file or its folder.
    """

    name, module, threshold, lowest_threshold = "scrfd", "onnxruntime", 0.5, 0.02
    strides = 8, 16, 32
    anchors = 2  # in a cell

    def build(self, library: Any) -> Any:
        path = Path(self.root or ".").expanduser()
        files = [path] if path.is_file() else sorted(path.glob("scrfd*.onnx"), key=lambda file: file.stat().st_size)
        if not (self.root and files):
            raise InputError("scrfd needs a file of InsightFace's: set peers_root to the folder of a scrfd*.onnx")
        self.training_data = files[-1].name
        onnx = require("onnx", self.name, "peers")
        try:
            model = onnx.load(files[-1])
        except Exception as error:  # protobuf has kinds of its own
            raise InputError(f"{files[-1]} is not an ONNX file") from error
        if len(model.graph.output) not in (6, 9):
            raise InputError(f"{files[-1]} is not SCRFD's: it has {len(model.graph.output)} outputs, not 6 or 9")
        for axis, name in ((2, "height"), (3, "width")):  # some files fix them
            model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = name
        del model.graph.value_info[:]
        options = library.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = 3
        return library.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    def find(self, pixels: Tensor, search: Search) -> tuple[Any, Any, Any]:
        from facedet_torch.jit.nms import nms_sorted

        session = self.engine()
        _, height, width = pixels.shape
        padded = np.zeros((1, 3, height + -height % 32, width + -width % 32), np.float32)
        padded[0, :, :height, :width] = pixels.numpy()
        padded -= 127.5
        padded /= 128
        outputs = session.run(None, {session.get_inputs()[0].name: padded})
        rows = []
        for level, stride in enumerate(self.strides):
            scores, *geometry = (output.reshape(-1, output.shape[-1]) for output in outputs[level::3])
            (chosen,) = (scores[:, 0] > search.threshold).nonzero()
            place = np.stack(np.divmod(chosen // self.anchors, padded.shape[3] // stride)[::-1], 1)
            offsets = np.hstack([part[chosen] for part in geometry])
            offsets[:, :2] *= -1  # distances to the left and the top
            rows.append(np.hstack([scores[chosen], (offsets + np.tile(place, offsets.shape[1] // 2)) * stride]))
        found = np.vstack(rows, dtype=np.float32)
        found = found[np.argsort(-found[:, 0], kind="stable")]
        found = found[nms_sorted(np.ascontiguousarray(found[:, 1:5]), 0.45, len(found))]
        return found[:, 1:5], found[:, 0], found[:, 5:] if len(outputs) == 9 else None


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
