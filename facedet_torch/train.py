"""`python -m facedet_torch.train model=NAME`: train one model and write its file. Run it again to resume."""

import os
import zlib
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode

from facedet_torch.config import run_command
from facedet_torch.detectors.store import read_tensors, save
from facedet_torch.devices import choose_device
from facedet_torch.errors import InputError
from facedet_torch.training.checkpoints import Checkpoint


def train(settings: dict[str, Any]) -> None:
    from facedet_torch.experiments.fitting import fit_classifier, fit_fcn

    name, device = settings["model"]["name"], choose_device(settings["device"])
    folder = Path(HydraConfig.get().runtime.output_dir)
    out = Path(settings["out"] or folder / f"{name}.safetensors").expanduser()
    if settings["out"] and HydraConfig.get().mode == RunMode.MULTIRUN:
        raise InputError("the jobs of a sweep would overwrite one another's `out`; without it, each has its own folder")
    if out.exists():  # a mistyped `out` must not cost someone a file
        try:
            read_tensors(out)
        except InputError:
            raise InputError(f"out={out} exists and is not a model file; choose another name") from None
    decisive = {key: value for key, value in settings.items() if key not in ("device", "out")}
    # Every run has a new folder, so without `out` the state lies beside those, under the settings' own name.
    unnamed = Path("outputs", f"{name}-{zlib.crc32(repr(decisive).encode()):08x}")
    state = Path(f"{out if settings['out'] else unnamed}.resume")
    checkpoint = Checkpoint(state, decisive)
    for written in (out.parent, state.parent):
        written.mkdir(parents=True, exist_ok=True)
        if not os.access(written, os.W_OK):
            raise InputError(f"cannot write to {written}; choose another `out`")
    detector = (
        fit_fcn(settings, device, checkpoint, folder) if name == "fcn" else fit_classifier(settings, device, checkpoint)
    )
    save(detector, out)
    checkpoint.remove()
    print(f"Trained {name} on {detector.training_data}: {out}")


def main() -> None:
    run_command("train", train)


if __name__ == "__main__":
    main()
