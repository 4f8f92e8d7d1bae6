"""`python -m facedet_torch.train model=NAME`: train one model and write its file. Run it again to resume."""

import os
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode

from facedet_torch.checkpoints import Checkpoint
from facedet_torch.config import model_settings, run_command
from facedet_torch.detectors.store import save
from facedet_torch.devices import choose_device
from facedet_torch.errors import InputError
from facedet_torch.settings import FCN_NAMES
from facedet_torch.tensorfiles import read_tensors


def train(settings: dict[str, Any]) -> None:
    from facedet_torch.fitting import fit_classifier, fit_fcn

    name = settings["model"]["name"]
    device = choose_device(settings["device"])
    folder = Path(HydraConfig.get().runtime.output_dir)
    out = Path(settings["out"] or folder / f"{name}.safetensors").expanduser()
    if settings["out"] and HydraConfig.get().mode == RunMode.MULTIRUN:
        raise InputError("the jobs of a sweep would overwrite one another's `out`; without it, each has its own folder")
    _check_replaceable(out)
    checkpoint = _checkpoint(settings, out)
    for written in filter(None, (out, checkpoint.path)):
        written.parent.mkdir(parents=True, exist_ok=True)
        if not os.access(written.parent, os.W_OK):
            raise InputError(f"cannot write to {written.parent}; choose another `out`")
    if name in FCN_NAMES:
        detector = fit_fcn(settings, device, checkpoint, folder)
    else:
        detector = fit_classifier(settings, device, checkpoint)
    save(detector, out)
    checkpoint.remove()
    print(f"Trained {name} on {detector.training_data}: {out}")


def _check_replaceable(out: Path) -> None:
    """A mistyped `out` must not cost someone a file."""
    try:
        if out.exists():
            read_tensors(out)
    except InputError:
        raise InputError(f"out={out} exists and is not a model file; choose another name") from None


def _checkpoint(settings: dict[str, Any], out: Path) -> Checkpoint:
    name = settings["model"]["name"]
    decisive = {key: value for key, value in settings.items() if key not in ("device", "out")}
    checkpoint = Checkpoint(Path(f"{out}.resume"), decisive, {"model": model_settings().get(name, {})})
    if settings["out"]:
        return checkpoint
    # Every run has a new folder, so without `out` the state lies beside those, and is found by its settings.
    earlier = filter(checkpoint.can_resume_from, sorted(Path("outputs").glob(f"{name}-*.resume")))
    new = Path("outputs", f"{name}-{zlib.crc32(repr(decisive).encode()):08x}.resume")
    return replace(checkpoint, path=next(earlier, new))


def main() -> None:
    run_command("train", train)


if __name__ == "__main__":
    main()
