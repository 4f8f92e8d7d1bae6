"""From the settings of `train` to a trained detector."""

from pathlib import Path
from typing import Any

import torch

from facedet_torch import classifiers
from facedet_torch.config import as_list, dataset_from, from_settings
from facedet_torch.detectors import Detector, load
from facedet_torch.detectors.fcn import FCN
from facedet_torch.detectors.network import Network
from facedet_torch.errors import InputError
from facedet_torch.evaluation.scores import precision_by_height, share_found
from facedet_torch.report.drawing import colour, panels
from facedet_torch.rows import write_csv
from facedet_torch.structures import Dataset
from facedet_torch.training import bootstrap, fcn
from facedet_torch.training.checkpoints import Checkpoint
from facedet_torch.training.loss import TERMS

PROBES = 50  # labelled images on which a trained fcn must prove itself
KEPT_SHARE = 0.5  # of the faces that it found there before fine-tuning
TRIAL_STEPS = 300  # a shorter run from scratch is a trial, and need not find any


def make_trainer(
    model: dict[str, Any], device: torch.device, seed: int, checkpoint: Checkpoint | None = None
) -> bootstrap.Trainer:
    """From one yaml of `conf/model`: a name, a training recipe, and the classifier's own arguments."""
    arguments = {key: value for key, value in model.items() if key not in ("name", "training")}
    recipe = from_settings(bootstrap.Recipe, model["training"] or {})
    return bootstrap.Trainer(
        classifiers.build(model["name"], arguments), recipe, device, seed, checkpoint or Checkpoint()
    )


def fit_classifier(settings: dict[str, Any], device: torch.device, checkpoint: Checkpoint) -> Detector:
    root, trainer = (settings["data_root"], make_trainer(settings["model"], device, settings["seed"], checkpoint))
    if settings["init"] not in ("auto", None):
        raise InputError("only fcn can be fine-tuned; a window classifier is trained from scratch")
    sets = [
        dataset_from(source, root) for source in as_list(settings["faces"] or ("cuhk_points" if root else "demo:train"))
    ]
    faces = Dataset(" and ".join(dataset.name for dataset in sets), [s for dataset in sets for s in dataset.samples])
    scenes = dataset_from(
        settings["scenes"] or ("negatives/train" if root else "demo:train_scenes"), root, format="negatives"
    )
    detector = trainer.train(faces, scenes)
    trainer.calibrate()
    return detector


def fit_fcn(settings: dict[str, Any], device: torch.device, checkpoint: Checkpoint, folder: Path) -> Detector:
    model, root, init = settings["model"], settings["data_root"], settings["init"]
    if not (root or settings["faces"]):
        raise InputError(
            "set data_root=DIR to train fcn on WIDER FACE, or faces=PATH to fine-tune it on your own labels"
        )
    if init == "auto":
        init = "fcn" if settings["faces"] else None
    torch.manual_seed(settings["seed"])
    detector = load(init, "cpu") if init else FCN(Network(model["widths"], model["depths"], model["heads"]))
    if not isinstance(detector, FCN):
        raise InputError(f"init={init} is a {detector.name} model, not fcn")
    defaults = model["finetuning" if init else "from_scratch"]
    recipe = from_settings(
        fcn.Recipe, defaults | {key: value for key, value in model["training"].items() if value is not None}
    )
    sources = as_list(settings["faces"] or [{"path": "wider", "split": "train"}, "cuhk_points"])
    labelled = [dataset_from(source, root) for source in sources]
    if any(dataset.rule == "wider" and "hard" in dataset.samples[0].tags for dataset in labelled):
        raise InputError("that is WIDER's validation split; to train on WIDER, give {path: wider, split: train}")
    scenes = settings["scenes"] or (None if settings["faces"] else "negatives/train")
    negatives = dataset_from(scenes, root, format="negatives") if scenes else None

    trainer = fcn.Trainer(detector.network, recipe, device, settings["seed"], checkpoint)
    before = precision_by_height(detector, trainer.held_out(labelled)) if init else {}
    probes = [sample for dataset in labelled for sample in dataset.samples if len(sample)]
    probes = probes[:: len(probes) // PROBES + 1]
    found_before = share_found(detector, probes) if init else None
    trainer.train(labelled, negatives)
    _plot_losses(trainer.history, folder)
    for faces, value in precision_by_height(detector, trainer.held_out(labelled)).items():
        print(f"Held-out AP, {faces} faces: {value:.3f}" + (f" (before: {before[faces]:.3f})" if before else ""))
    trained = FCN(trainer.network, (negatives and trainer.calibrate(negatives)) or detector.threshold)
    if _has_collapsed(share_found(trained, probes), found_before, trainer.step):
        checkpoint.remove()
        raise InputError(
            "training failed: the model misses the faces that it was trained on, so no file is written. "
            f"Lower model.training.learning_rate from {recipe.learning_rate:g}, or check the labels"
        )
    data = ", ".join(
        f"{dataset.name} ({len(dataset.samples)} images)" for dataset in [*labelled, *filter(None, [negatives])]
    )
    trained.training_data = f"{detector.training_data}; fine-tuned on {data}" if init else data
    return trained


def _has_collapsed(found: float, found_before: float | None, steps: int) -> bool:
    """From the shares of the labelled faces that the model finds, and that its starting point found."""
    if found_before is not None and found < KEPT_SHARE * found_before:
        return True
    return not found and steps >= TRIAL_STEPS


def _plot_losses(history: list[dict[str, float]], folder: Path) -> None:
    write_csv(folder / "loss.csv", ["step", *TERMS], (list(point.values()) for point in history))
    figure, axes = panels(TERMS, "step", "loss", height=3.2)
    for index, (panel, term) in enumerate(zip(axes, TERMS, strict=True)):
        panel.plot([point["step"] for point in history], [point[term] for point in history], color=colour(index))
    figure.savefig(folder / "loss.png", dpi=130)
    print(f"Loss plot: {folder / 'loss.png'}")
