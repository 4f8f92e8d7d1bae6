"""Model files: safetensors, with everything else in the metadata. Loading one runs nothing that it holds."""

import json
import math
import os
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialize
from torch import Tensor

from facedet_torch import classifiers
from facedet_torch.detectors.base import Detector
from facedet_torch.detectors.fcn import FCN
from facedet_torch.detectors.network import Network
from facedet_torch.detectors.sliding import SlidingWindow
from facedet_torch.errors import InputError
from facedet_torch.files import replacing
from facedet_torch.ops.preprocessing import PREPROCESSINGS

FORMAT = 1


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
    """Replace the file in one step, so that a kill or a full disk leaves the old one whole."""
    copies = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()
    }
    with replacing(path) as partial:
        partial.write_bytes(serialize(copies, metadata | {"format": str(FORMAT)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    if not path.is_file():
        raise InputError(f"no model file at {path}")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path} is not a whole safetensors file: {error}") from error
    if not metadata.get("format", "").isdecimal():
        raise InputError(f"{path} is a safetensors file, but not one of facedet_torch")
    if int(metadata["format"]) > FORMAT:
        raise InputError(f"{path} has format {metadata['format']}, newer than {FORMAT}; upgrade facedet_torch")
    return tensors, metadata


def save(detector: Detector, path: str | os.PathLike) -> None:
    metadata = {"name": detector.name, "threshold": repr(detector.threshold), "training_data": detector.training_data}
    if isinstance(detector, FCN):
        learner: Any = detector.network
    elif isinstance(detector, SlidingWindow):
        learner = detector.classifier
        metadata["thresholds"] = json.dumps(detector.thresholds | {detector.preprocessing: detector.threshold})
        metadata["history"] = json.dumps(detector.history)
        metadata["preprocessing"] = detector.preprocessing
    else:
        raise InputError(f"{detector.name} is another project's detector, and cannot be saved")
    write_tensors(Path(path), learner.state_dict(), metadata | {"arguments": json.dumps(learner.arguments)})


def read(path: Path) -> Detector:
    tensors, metadata = read_tensors(path)
    try:
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise ValueError("its weights are not all finite")
        detector = _restore(metadata["name"], tensors, metadata)
        detector.threshold, detector.training_data = float(metadata["threshold"]), metadata["training_data"]
        if math.isnan(detector.threshold):
            raise ValueError("its threshold is not a number")
    except KeyError as error:
        raise InputError(f"{path} is a broken model file: it has no {error}") from error
    except (ValueError, TypeError, RuntimeError, IndexError, AttributeError) as error:
        raise InputError(f"{path} is a broken model file: {' '.join(str(error).split())}") from error
    return detector


def _restore(name: str, tensors: dict[str, Tensor], metadata: dict[str, str]) -> Detector:
    if name == FCN.name:
        network = Network(**json.loads(metadata["arguments"]))
        network.load_state_dict(tensors)
        return FCN(network)
    classifier = classifiers.build(name, json.loads(metadata["arguments"]))
    classifier.restore(tensors)
    detector = SlidingWindow(classifier, {k: float(v) for k, v in json.loads(metadata["thresholds"]).items()})
    detector.history = json.loads(metadata["history"])
    detector.scan_with(PREPROCESSINGS[PREPROCESSINGS.index(metadata["preprocessing"])])
    return detector
