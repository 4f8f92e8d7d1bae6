"""Training and fine-tuning `fcn`. It needs neither Hydra nor kornia, so it runs on a bare GPU machine."""

import math
import time
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from facedet_torch.detectors.fcn import FCN
from facedet_torch.detectors.network import Network
from facedet_torch.errors import InputError, check_choice, check_range
from facedet_torch.images import read_size, sample_pixels
from facedet_torch.kernels.cpu import crops, gradients
from facedet_torch.structures import Dataset, Sample
from facedet_torch.training.checkpoints import Checkpoint
from facedet_torch.training.crops import LARGEST_IMAGE, Pool
from facedet_torch.training.looks import draw_looks, legible, render
from facedet_torch.training.loss import TERMS, Loss
from facedet_torch.training.muon import Muon

SHARES = {"scenes": 0.85, "portraits": 0.1, "negatives": 0.05}  # of the tiles
CROWDING = 0.5  # a picture is drawn as often as this power of its number of faces
HELD_OUT_NEGATIVES = 0.3
FOOLED = 0.04  # of the held-out face-free scenes show a false face at the default threshold
LOG_STEPS = 25
SAVE_SECONDS = 30
POOL_STEPS = 2000  # before the next part of a set that does not fit in memory is decoded


@dataclass(frozen=True)
class Recipe:
    steps: int = 100_000
    minutes: float | None = None  # if the steps would take longer, the schedule is shortened to fit
    batch: int = 16
    crop: int = 384
    optimizer: str = "muon"
    learning_rate: float = 5e-3
    weight_decay: float = 0.05
    freeze_norms: bool = False
    held_out: float = 0.04  # of the labelled images, for validation
    memory_gb: float = 8.0  # for decoded images
    compile: bool = True  # on CUDA

    def __post_init__(self) -> None:
        check_range("steps", self.steps, 1, 1e9, whole=True)
        check_range("minutes", 1 if self.minutes is None else self.minutes, 1e-3, 1e7)
        check_range("batch", self.batch, 2, 4096, whole=True)
        check_choice("crop", self.crop, range(64, 1025, 64))
        check_choice("optimizer", self.optimizer, ["muon", "adamw"])
        for name, least, most in (
            ("learning_rate", 0, 1),
            ("weight_decay", 0, 10),
            ("held_out", 0, 0.9),
            ("memory_gb", 1e-3, 1e4),
        ):
            check_range(name, getattr(self, name), least, most)


@dataclass
class Trainer:
    network: Network
    recipe: Recipe
    device: torch.device
    seed: int = 0
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    history: list[dict[str, float]] = field(default_factory=list)  # the mean losses, every few steps
    step: int = 0
    seconds: float = 0.0

    def __post_init__(self) -> None:
        recipe, network = self.recipe, self.network.requires_grad_(True)
        network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        hidden = [unit.conv.weight for unit in network.units[:-3]]  # type: ignore[union-attr]
        others = [weight for weight in network.parameters() if all(weight is not other for other in hidden)]
        main: Any = Muon if recipe.optimizer == "muon" else torch.optim.AdamW
        self.optimizers = [
            main(hidden, lr=recipe.learning_rate, weight_decay=recipe.weight_decay),
            torch.optim.AdamW(
                others, recipe.learning_rate, (0.9, 0.99), weight_decay=0, fused=self.device.type == "cuda"
            ),
        ]
        compiled: Any = (
            torch.compile if recipe.compile and self.device.type == "cuda" else lambda function, **_: function
        )
        self.render = crops.render if self.device.type == "cpu" else compiled(render, dynamic=False)
        self.forward, self.halved = compiled(network, dynamic=False), _has_bfloat16(self.device)
        self.convolve = gradients.Winograd.apply if self.device.type == "cpu" and not self.halved else None
        self.loss = Loss(recipe.crop).to(self.device)

    def train(self, labelled: Sequence[Dataset], negatives: Dataset | None) -> None:
        parts = self._parts(*self._weighted(labelled, negatives))
        self._resume()
        self.network.train(not self.recipe.freeze_norms)
        with tqdm(
            total=1000, desc="fcn", disable=None, bar_format="{l_bar}{bar}| {elapsed}<{remaining}{postfix}"
        ) as bar:
            while self.progress < 1:
                end = (self.step // POOL_STEPS + 1) * POOL_STEPS if len(parts) > 1 else math.inf
                self._run(Pool(*parts[self.step // POOL_STEPS % len(parts)], self.device), end, bar)
        self.network.eval()

    @property
    def progress(self) -> float:
        return max(self.step / self.recipe.steps, self.seconds / 60 / (self.recipe.minutes or math.inf))

    def held_out(self, labelled: Sequence[Dataset]) -> list[Sample]:
        """The images that training leaves alone, of the sets that give every face a box."""
        sets = [dataset for dataset in labelled if dataset.complete and dataset.rule in ("iou", "wider", "fddb")]
        return [sample for dataset in sets for sample in dataset.samples if _is_held_out(sample, self.recipe.held_out)]

    def calibrate(self, negatives: Dataset) -> float | None:
        """The threshold that FOOLED of the held-out scenes pass, if there are enough to tell.

        Scenes count, not false faces, since one bowl of marbles would otherwise set the threshold for all.
        """
        scenes = [scene for scene in negatives.samples if _is_held_out(scene, HELD_OUT_NEGATIVES)]
        if len(scenes) * FOOLED < 2:
            return None
        detector = FCN(self.network)
        best = [max(detector(sample_pixels(scene), threshold=0.1).scores.tolist(), default=0.1) for scene in scenes]
        return sorted(best, reverse=True)[int(FOOLED * len(scenes))]

    def _weighted(self, labelled: Sequence[Dataset], negatives: Dataset | None) -> tuple[list[Sample], list[float]]:
        kinds: dict[str, list[Sample]] = {kind: [] for kind in SHARES}
        for dataset in labelled:
            samples = [
                sample for sample in dataset.samples if not _is_held_out(sample, self.recipe.held_out)
            ] or dataset.samples
            if dataset.rule == "centre" and all(sample.eyes.isfinite().all() for sample in samples):
                # Such a set's boxes have a style of their own, so the points decide.
                kinds["portraits"] += [replace(sample, boxes=sample.boxes * math.nan) for sample in samples]
            else:
                kinds["scenes"] += samples
        if not any(((s.sizes > 0) & ~s.ignored).any() for s in kinds["scenes"] + kinds["portraits"]):
            raise InputError("the training images have no face with a box or eyes")
        kinds["negatives"] = [
            s for s in (negatives.samples if negatives else []) if not _is_held_out(s, HELD_OUT_NEGATIVES)
        ]
        shares: list[float] = []
        for kind, samples in kinds.items():
            weights = np.array([min(1 + len(sample), 100) ** CROWDING for sample in samples])
            shares += (SHARES[kind] * weights / weights.sum()).tolist()
        return [sample for samples in kinds.values() for sample in samples], shares

    def _parts(self, samples: list[Sample], shares: list[float]) -> list[tuple[list[Sample], list[float]]]:
        sizes = (
            math.prod(read_size(s.image, s.page)) if isinstance(s.image, Path) else sample_pixels(s)[0].numel()
            for s in samples
        )
        count = min(
            len(samples),
            math.ceil(4 * sum(min(size, 4 * LARGEST_IMAGE) for size in sizes) / 2**30 / self.recipe.memory_gb),
        )
        return [(samples[part::count], shares[part::count]) for part in range(count)]

    def _run(self, pool: Pool, end: float, bar: tqdm) -> None:
        totals, saved, clock = [], self.seconds, math.nan
        with ThreadPoolExecutor(1) as planner:
            upcoming = planner.submit(self._plan, pool, self.step)
            while self.progress < 1 and self.step < end:
                plan, upcoming = upcoming.result(), planner.submit(self._plan, pool, self.step + 1)
                totals.append(self._learn(pool, *plan))
                now = time.monotonic()  # the first step, which compiles, is not counted
                self.step, self.seconds, clock = self.step + 1, self.seconds + max(0.0, now - clock), now
                if self.step % LOG_STEPS and self.progress < 1:
                    continue
                losses, totals = torch.stack(totals).mean(0).tolist(), []
                if not all(map(math.isfinite, losses)):
                    raise InputError(f"training diverged at step {self.step}; lower the learning_rate")
                self.history.append({"step": self.step} | dict(zip(TERMS, losses, strict=True)))
                bar.set_postfix(step=self.step, loss=f"{sum(losses):.3f}", refresh=False)
                bar.update(min(1000, int(1000 * self.progress)) - bar.n)
                if self.seconds - saved >= SAVE_SECONDS or self.progress >= 1:
                    self._save()
                    saved = self.seconds

    def _plan(self, pool: Pool, step: int) -> tuple[Tensor, ...]:
        random = np.random.default_rng([self.seed, step])
        layout, looks = (
            pool.layout(self.recipe.batch, self.recipe.crop, random),
            draw_looks(self.recipe.batch, self.recipe.crop, random),
        )
        layout.faces[:, 1] *= legible(layout.faces, looks)
        parts = map(torch.from_numpy, (layout.faces, *layout[:3], *looks))
        return tuple(part.pin_memory() if self.device.type == "cuda" else part for part in parts)

    def _learn(self, pool: Pool, *plan: Tensor) -> Tensor:
        faces, *recipe = (part.to(self.device, non_blocking=True) for part in plan)
        # Warm up, hold, then fall to zero, which settles the weights as averaging them would.
        rate = self.recipe.learning_rate * min((self.progress + 1e-4) / 0.02, 1, (1 - self.progress) / 0.7)
        pixels = self.render(pool.pixels, self.recipe.crop, *recipe)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.halved):
            predictions = self.forward(pixels, self.convolve)
        losses = self.loss(predictions, faces)
        losses.sum().backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 10)
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
            optimizer.zero_grad()
        return losses.detach()

    def _save(self) -> None:
        tensors = {f"network/{name}": tensor for name, tensor in self.network.state_dict().items()}
        for number, optimizer in enumerate(self.optimizers):
            for index, state in optimizer.state_dict()["state"].items():
                tensors |= {f"{number}/{index}/{name}": tensor for name, tensor in state.items()}
        self.checkpoint.save(tensors, {"step": self.step, "seconds": self.seconds, "history": self.history})

    def _resume(self) -> None:
        if not (saved := self.checkpoint.load()):
            return
        tensors, progress = saved
        self.step, self.seconds, self.history = progress["step"], progress["seconds"], progress["history"]
        self.network.load_state_dict({name: tensors[f"network/{name}"] for name in self.network.state_dict()})
        for number, optimizer in enumerate(self.optimizers):
            state: dict[int, dict[str, Tensor]] = {}
            for owner, index, name in (key.split("/") for key in tensors if key.startswith(f"{number}/")):
                tensor, weight = (tensors[f"{owner}/{index}/{name}"], optimizer.param_groups[0]["params"][int(index)])
                state.setdefault(int(index), {})[name] = (
                    torch.empty_like(weight).copy_(tensor) if tensor.ndim else tensor
                )
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})


def _is_held_out(sample: Sample, share: float) -> bool:
    """By name, so that the split is the same for every seed and on every machine."""
    return zlib.crc32(sample.name.encode(errors="replace")) % 1000 < 1000 * share


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cpu":
        native: Callable[[], bool] = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)
        return native()
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
