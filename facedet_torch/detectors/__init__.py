"""Detectors, and `load`, which finds one by name or path."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from facedet_torch.classifiers.sliding import SlidingWindow
from facedet_torch.detector import Detector
from facedet_torch.detectors import peers, store
from facedet_torch.devices import choose_device
from facedet_torch.errors import InputError, check_choice
from facedet_torch.jit import BackendName
from facedet_torch.settings import checked

# Detectors with no model file of ours, by name. Each is built from `peers_root`, which may be None.
PEERS: dict[str, Callable[[Any], Detector]] = {
    "yunet": peers.YuNet,
    "scrfd": peers.SCRFD,
    "haar": peers.Haar,
    "hog": peers.HOG,
    "mtcnn": peers.MTCNN,
}
WEIGHTS = Path(__file__).parent.parent / "weights"


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(WEIGHTS.glob("*.safetensors"))}


def load(
    model: str | os.PathLike = "fcn",
    device: str | torch.device = "auto",
    *,
    preprocessing: str | None = None,
    backend: str = "auto",
    peers_root: str | os.PathLike | None = None,
) -> Detector:
    """Load a trained detector.

    Args:
        model: The name of a shipped model or of a peer, or the path of a model file or of SCRFD's ONNX file.
        device: "auto" (CUDA if there is a GPU, else the CPU), "cpu", "cuda", "cuda:N" or "mps".
        preprocessing: For a window classifier, how windows are scanned: "none", "plane", "equalize" or "both".
        backend: "fused" (Numba or Triton), "torch", or "auto", which is fused wherever that can run.
        peers_root: The folder with YuNet's and SCRFD's files.

    Returns:
        The detector, in evaluation mode and on that device.

    Raises:
        InputError: The model is unknown or broken, or the device is absent.
    """
    checked("backend", backend, BackendName)
    target = choose_device(device)
    models = shipped()
    if isinstance(model, str) and model.replace("-", "_").isidentifier() and not os.path.isfile(model):  # noqa: PTH113
        check_choice("model", model, [*models, *PEERS])
    # Building layers draws from the caller's generator, and tensors made in inference mode have no versions.
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
        if isinstance(model, str) and model in PEERS:
            detector = PEERS[model](peers_root)
        elif str(model).lower().endswith(".onnx") and Path(model).expanduser().is_file():
            detector = peers.SCRFD(model)
        else:
            detector = store.read(models.get(str(model)) or Path(model).expanduser())
        detector.eval().requires_grad_(False).to(target)
    detector.backend = backend
    if preprocessing is not None:
        if not isinstance(detector, SlidingWindow):
            raise InputError(f"{detector.name} scans no windows, so it takes no preprocessing")
        detector.scan_with(preprocessing)
    return detector
