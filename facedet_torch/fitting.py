"""From the settings of `train` to a trained detector."""

import copy
import statistics
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from facedet_torch.checkpoints import Checkpoint
from facedet_torch.classifiers.training.bootstrap import Bootstrap
from facedet_torch.config import as_list, dataset_from
from facedet_torch.data.demo import open_demo
from facedet_torch.detector import Detector
from facedet_torch.detectors import load
from facedet_torch.errors import InputError, many
from facedet_torch.evaluation.drawing import GREYS, panels
from facedet_torch.evaluation.unconstrained.validation import ap_by_height, share_found
from facedet_torch.fcn.detector import FCN
from facedet_torch.fcn.network import Network
from facedet_torch.rows import write_csv
from facedet_torch.settings import Count, checked, from_settings
from facedet_torch.structures import Dataset, Sample

WIDER = {"path": "wider", "split": "train"}
NEGATIVES = "negatives/train"
COLOUR_NEGATIVES = "colour_negatives/train"
REPLAYED_SCENES = 300
AP_TOLERANCE = 0.02  # a smaller loss is within the noise of a few held-out images
PROBES = 50  # labelled images on which a trained fcn must prove itself
KEPT_SHARE = 0.5  # of the faces that it found there before fine-tuning
TRIAL_STEPS = 300  # a shorter run from scratch is a trial, and need not find any


def fit_classifier(settings: dict[str, Any], device: torch.device, checkpoint: Checkpoint) -> Detector:
    root = settings["data_root"]
    bootstrap = Bootstrap.of(settings["model"], device, settings["seed"], checkpoint)
    if settings["init"] not in ("auto", None):
        raise InputError("only fcn can be fine-tuned; a window classifier is trained from scratch")
    face_sources = settings["faces"] or ("cuhk_points" if root else "demo:train")
    scene_source = settings["scenes"] or (NEGATIVES if root else "demo:train_scenes")
    sets = [dataset_from(source, root) for source in as_list(face_sources)]
    detector = bootstrap.train(_joined(sets), dataset_from(scene_source, root, format="negatives"))
    bootstrap.calibrate()
    return detector


def fit_fcn(settings: dict[str, Any], device: torch.device, checkpoint: Checkpoint, folder: Path) -> Detector:
    from facedet_torch.fcn.training.calibration import calibrated_threshold
    from facedet_torch.fcn.training.sampling import validation_samples
    from facedet_torch.fcn.training.trainer import (  # with torchvision, which is slow to import
        Trainer,
        TrainingSettings,
    )

    stage = checked("model.stage", settings["model"]["stage"], Count)
    start, is_trained = _starting_point(settings, stage)
    is_tuned = is_trained and stage == 1
    training = from_settings(TrainingSettings, _training_settings(settings["model"], is_tuned))
    labelled, negatives = _training_sets(settings)
    held_out = validation_samples(labelled, training.held_out)
    probes = [sample for dataset in labelled for sample in dataset.samples if len(sample)]
    probes = probes[:: len(probes) // PROBES + 1]

    teacher = _load_fcn("model.training.teacher", training.teacher).network if training.teacher else None
    trainer = Trainer(copy.deepcopy(start.network), training, device, settings["seed"] + stage - 1, checkpoint, teacher)
    trainer.train(labelled, negatives, _ordinary_pictures(settings["data_root"]) if training.replay else ())
    _plot_losses(trainer.history, folder)

    trained = FCN(trainer.network, start.threshold, name=start.name)
    keeps_leniency = is_tuned and not settings["scenes"]  # a stricter threshold would lose faces that were found before
    if threshold := negatives and calibrated_threshold(trained, negatives, start if keeps_leniency else None):
        trained.threshold = threshold
    print(f"Threshold: {trained.threshold:.3f}, {'calibrated' if threshold else 'kept, for want of face-free scenes'}")
    if _has_collapsed(share_found(trained, probes), share_found(start, probes) if is_trained else None, trainer.step):
        checkpoint.remove()
        raise InputError(
            "training failed: the model misses the faces that it was trained on, so no file is written. "
            f"Lower model.training.learning_rate from {training.learning_rate:g}, or check the labels"
        )
    if _validate(trained, start if is_trained else None, held_out) < -AP_TOLERANCE:
        cause = "Fine-tuning" if is_tuned else "This stage"
        print(f"{cause} made the model worse on those images, so the file holds the starting model, unchanged.")
        return start
    data = ", ".join(f"{dataset.name} ({len(dataset.samples)} images)" for dataset in [*labelled, negatives] if dataset)
    trained.training_data = f"{start.training_data}; fine-tuned on {data}" if is_tuned else data
    return trained


def _validate(trained: FCN, start: FCN | None, held_out: list[Sample]) -> float:
    """Print the APs on the held-out images, and return their mean gain."""
    print(f"Held out: {many(len(held_out), 'image')}, with {many(sum(map(len, held_out)), 'face')}.")
    after = ap_by_height(trained, held_out)
    if not after:
        print("That leaves the model unchecked. Compare it with `evaluate`, on pictures that it was not trained on.")
    before = ap_by_height(start, held_out) if start else {}
    for faces, ap in after.items():
        print(f"Held-out AP, {faces} faces: {ap:.3f}" + (f" (before: {before[faces]:.3f})" if before else ""))
    return statistics.fmean(after[faces] - ap for faces, ap in before.items()) if before else 0


def _ordinary_pictures(root: str | None) -> list[Dataset]:
    """For replay: some of WIDER's training scenes, or else the demo set."""
    if not (root and Path(root, "wider", "WIDER_train").expanduser().is_dir()):
        return [open_demo(part) for part in ("train", "train_scenes")]
    wider = dataset_from(WIDER, root)
    return [replace(wider, samples=wider.samples[:: len(wider.samples) // REPLAYED_SCENES + 1])]


def _starting_point(settings: dict[str, Any], stage: int) -> tuple[FCN, bool]:
    """The model to train, and whether it has been trained before."""
    model, init = settings["model"], settings["init"]
    if not (settings["data_root"] or settings["faces"]):
        raise InputError(
            "set data_root=DIR to train fcn on WIDER FACE, or faces=PATH to fine-tune it on your own labels"
        )
    if init == "auto":
        init = model["name"] if settings["faces"] or stage > 1 else None
    if stage > 1 and not init:
        raise InputError(f"model.stage={stage} goes on from the stage before; give its file as init")
    torch.manual_seed(settings["seed"])
    if not init:
        return FCN(Network(model["widths"], model["depths"], model["heads"]), name=model["name"]), False
    return _load_fcn("init", init), True


def _load_fcn(setting: str, model: str) -> FCN:
    detector = load(model, "cpu")
    if not isinstance(detector, FCN):
        raise InputError(f"{setting}={model} is a {detector.name} model, not fcn")
    return detector


def _training_settings(model: dict[str, Any], is_tuned: bool) -> dict[str, Any]:
    chosen = {key: value for key, value in model["training"].items() if value is not None}
    return model["from_scratch"] | (model["finetuning"] if is_tuned else {}) | chosen


def _training_sets(settings: dict[str, Any]) -> tuple[list[Dataset], Dataset | None]:
    root = settings["data_root"]
    labelled = [dataset_from(source, root) for source in as_list(settings["faces"] or [WIDER, "cuhk_points"])]
    if any(dataset.rule == "wider" and "hard" in dataset.samples[0].tags for dataset in labelled):
        raise InputError("that is WIDER's validation split; to train on WIDER, give {path: wider, split: train}")
    present = [part for part in (NEGATIVES, COLOUR_NEGATIVES) if root and Path(root, part).expanduser().is_dir()]
    scenes = settings["scenes"] or present or ([] if settings["faces"] else NEGATIVES)
    negatives = [dataset_from(source, root, format="negatives") for source in as_list(scenes)]
    return labelled, _joined(negatives) if negatives else None


def _joined(sets: list[Dataset]) -> Dataset:
    names = dict.fromkeys(dataset.name for dataset in sets)
    return Dataset(" and ".join(names), [sample for dataset in sets for sample in dataset.samples])


def _has_collapsed(found: float, found_before: float | None, steps: int) -> bool:
    """From the shares of the labelled faces that the model finds, and that its starting point found."""
    if found_before is not None and found < KEPT_SHARE * found_before:
        return True
    return not found and steps >= TRIAL_STEPS


def _plot_losses(history: list[dict[str, float]], folder: Path) -> None:
    steps, *losses = zip(*(point.values() for point in history), strict=True)
    _, *terms = history[0]
    write_csv(folder / "loss.csv", list(history[0]), zip(steps, *losses, strict=True))
    figure, axes = panels(terms, "step", "loss", height=3.2)
    for panel, values in zip(axes, losses, strict=True):
        panel.plot(steps, values, color=GREYS[-1])
    figure.savefig(folder / "loss.png", dpi=130)
    print(f"Loss plot: {folder / 'loss.png'}")
