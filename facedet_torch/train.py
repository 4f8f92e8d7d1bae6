"""`python -m facedet_torch.train model=NAME`: train one model and write its file. Run it again to resume."""

from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig

from facedet_torch.config import dataset_from, run_command
from facedet_torch.detectors.store import save
from facedet_torch.devices import choose_device
from facedet_torch.errors import InputError
from facedet_torch.training.checkpoints import Checkpoint


def train(settings: dict[str, Any]) -> None:
    from facedet_torch.experiments.windows import make_trainer

    model, root, device = settings["model"], settings["data_root"], choose_device(settings["device"])
    run_folder = Path(HydraConfig.get().runtime.output_dir)
    out = Path(settings["out"] or run_folder / f"{model['name']}.safetensors").expanduser()
    if out.is_dir():
        raise InputError(f"out={out} is a folder; give the model file's name")
    out.parent.mkdir(parents=True, exist_ok=True)
    decisive = {key: value for key, value in settings.items() if key not in ("device", "out")}
    checkpoint = Checkpoint(out.with_name(f"{out.name}.resume"), decisive)
    trainer = make_trainer(model, device, settings["seed"], checkpoint)
    faces = dataset_from(settings["faces"] or ("cuhk_points" if root else "demo:train"), root)
    scenes = dataset_from(
        settings["scenes"] or ("negatives/train" if root else "demo:train_scenes"), root, format="negatives"
    )
    detector = trainer.train(faces, scenes)
    trainer.calibrate()
    save(detector, out)
    checkpoint.remove()
    print(f"Trained {detector.name} on {detector.training_data}: {out}")


def main() -> None:
    run_command("train", train)


if __name__ == "__main__":
    main()
