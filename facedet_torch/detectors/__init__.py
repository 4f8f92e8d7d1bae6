"""Detectors, and `load`, which finds one by name or path."""

import os
from pathlib import Path

import torch

from facedet_torch.detectors import store
from facedet_torch.detectors.base import Detector
from facedet_torch.detectors.peers import PEERS
from facedet_torch.detectors.sliding import SlidingWindow
from facedet_torch.devices import choose_device
from facedet_torch.errors import InputError, check_choice
from facedet_torch.kernels import BACKENDS
from facedet_torch.ops.preprocessing import PREPROCESSINGS

__all__ = ["PEERS", "Detector", "SlidingWindow", "load", "shipped"]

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
    """A trained detector, by the name of a shipped model or a peer, or the path of a model file."""
    check_choice("backend", backend, BACKENDS)
    target, models = choose_device(device), shipped()
    if isinstance(model, str) and model.isidentifier() and not Path(model).is_file():
        check_choice("model", model, [*models, *PEERS])
    # Building layers draws from the caller's generator, and tensors made in inference mode have no versions.
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
        if isinstance(model, str) and model in PEERS:
            detector: Detector = PEERS[model](peers_root)
        else:
            detector = store.read(models.get(str(model)) or Path(model).expanduser())
        detector.eval().requires_grad_(False).to(target)
    detector.backend = backend  # type: ignore[assignment]
    if preprocessing is not None:
        check_choice("preprocessing", preprocessing, PREPROCESSINGS)
        if not isinstance(detector, SlidingWindow):
            raise InputError(f"{detector.name} scans no windows, so it takes no preprocessing")
        detector.scan_with(preprocessing)
    return detector
