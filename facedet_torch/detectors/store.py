"""Model files: safetensors, with everything else in the metadata. Loading one runs nothing that it holds."""

import math
import os
from pathlib import Path

from facedet_torch.classifiers.sliding import SlidingWindow
from facedet_torch.detector import Detector
from facedet_torch.errors import InputError
from facedet_torch.fcn.detector import FCN
from facedet_torch.settings import FCN_NAMES
from facedet_torch.tensorfiles import Storable, read_tensors, write_tensors

# By a file's `name`. Any other name is a window classifier's.
FAMILIES: dict[str, type[Storable]] = dict.fromkeys(FCN_NAMES, FCN)


def save(detector: Detector, path: str | os.PathLike) -> None:
    """Write a model file, which `load` opens.

    Args:
        detector: A trained detector, other than a peer. Its present threshold is saved with it.
        path: The file, by convention `.safetensors`. An earlier one is replaced in one step.
    """
    if not isinstance(detector, Storable):
        raise InputError(f"{detector.name} is another project's detector, and cannot be saved")
    tensors, details = detector.to_file()
    metadata = {"name": detector.name, "threshold": repr(detector.threshold), "training_data": detector.training_data}
    write_tensors(Path(path), tensors, metadata | details)


def read(path: Path) -> Detector:
    tensors, metadata = read_tensors(path)
    try:
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise ValueError("its weights are not all finite")
        detector = FAMILIES.get(metadata["name"], SlidingWindow).from_file(tensors, metadata)
        detector.threshold = float(metadata["threshold"])
        detector.training_data = metadata["training_data"]
        if math.isnan(detector.threshold):
            raise ValueError("its threshold is not a number")
    except KeyError as error:
        raise InputError(f"{path} is a broken model file: it has no {error}") from error
    except (ValueError, TypeError, RuntimeError, IndexError, AttributeError) as error:
        raise InputError(f"{path} is a broken model file: {' '.join(str(error).split())}") from error
    return detector
