"""The training loop."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import torch
from msgspec import Meta
from torch import Tensor
from tqdm import tqdm

from facedet_torch.checkpoints import Checkpoint
from facedet_torch.devices import memory_budget, within_memory
from facedet_torch.errors import InputError
from facedet_torch.fcn.network import Network
from facedet_torch.fcn.training import render, render_cpu
from facedet_torch.fcn.training.anchor import Anchor
from facedet_torch.fcn.training.assignment import SimOTA
from facedet_torch.fcn.training.augment import Augmentation, draw_augmentation, without_illegible
from facedet_torch.fcn.training.graphs import Graphed
from facedet_torch.fcn.training.loss import REPLAY_WEIGHTS, TERMS, detection_loss, distillation_loss
from facedet_torch.fcn.training.mining import mine
from facedet_torch.fcn.training.mosaics import Mosaics, Targets, draw_mosaics, padded
from facedet_torch.fcn.training.muon import Muon
from facedet_torch.fcn.training.patterns import pattern_samples
from facedet_torch.fcn.training.pool import Decoys, Pool
from facedet_torch.fcn.training.sampling import Part, training_parts
from facedet_torch.fcn.training.teacher import Teacher
from facedet_torch.fcn.training.winograd import Winograd
from facedet_torch.jit import compiler_for
from facedet_torch.settings import Count, Share, between
from facedet_torch.structures import Dataset, Sample

WARM_UP = 0.02  # of the run
DECAY = 0.7  # its last share, in which the rate falls to zero; that settles the weights as averaging them would
MAX_GRADIENT_NORM = 10
LOG_STEPS = 25
SAVE_SECONDS = 30
LEAST_POOL = 2**27  # bytes; fewer pictures at a time would be learned by heart
TURN_STEPS = 2000  # then decoys are mined anew, and a set that does not fit in memory moves on to its next part
BAR = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"


@dataclass(frozen=True)
class TrainingSettings:
    """`conf/model/fcn.yaml` explains them."""

    steps: Count
    minutes: Annotated[float, between(1e-3, 1e7)] | None
    batch: Annotated[int, between(2, 4096)]
    crop: Annotated[int, Meta(ge=64, le=1024, multiple_of=64)]
    optimizer: Literal["muon", "adamw"]
    learning_rate: Share
    weight_decay: Annotated[float, between(0, 10)]
    freeze_norms: bool
    anchor: Share
    teacher: str | None
    replay: Annotated[float, between(0, 0.9)]
    turned: Share
    inverted: Share
    patterns: Annotated[int, between(0, 10**5)]
    held_out: Annotated[float, between(0, 0.9)]
    memory_gb: Annotated[float, between(1e-3, 1e4)]
    compile: bool


class Batch(NamedTuple):
    """All that one step needs, but for the pixels."""

    mosaics: Mosaics
    augmentation: Augmentation
    targets: Targets

    def map(self, convert: Callable[[Any], Any]) -> "Batch":
        return Batch(
            Mosaics(*map(convert, self.mosaics)),
            Augmentation(*map(convert, self.augmentation)),
            Targets(*map(convert, self.targets)),
        )


@dataclass
class Trainer:
    network: Network
    settings: TrainingSettings
    device: torch.device
    seed: int = 0
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    teacher: Network | None = None
    history: list[dict[str, float]] = field(default_factory=list)  # the mean losses, every few steps
    step: int = 0
    seconds: float = 0.0

    def __post_init__(self) -> None:
        self.network.requires_grad_(True)
        self.network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.use_bfloat16 = _has_bfloat16(self.device)
        self.optimizers = self._optimizers()
        self.decoys = Decoys.none()  # of this turn
        self.part_count: int | None = None
        self.anchor = Anchor(self.network)  # before a checkpoint is loaded
        self.replay: Pool | None = None
        self.assigner = SimOTA(self.settings.crop, self.network.strides, self.device)
        on_cpu = self.device.type == "cpu"
        self.convolve = Winograd.apply if on_cpu and not self.use_bfloat16 else None
        self.render = render_cpu.render if on_cpu else render.render
        self.forward: Callable[..., Tensor] = self.network
        self.teach = None if self.teacher is None else Teacher(self.teacher, self.network.strides, self.device)
        self.is_compiled = self.settings.compile and compiler_for("auto", self.device) == "triton"
        if self.is_compiled:
            self.render = torch.compile(self.render, dynamic=False)
            self.forward = torch.compile(self.network, dynamic=False)
            if self.teach is not None:
                self.teach.compile(dynamic=False)

    def train(self, labelled: Sequence[Dataset], negatives: Dataset | None, ordinary: Sequence[Dataset] = ()) -> None:
        """`ordinary` are the pictures for replay. Their labels only say where to look."""
        self._resume()
        self.network.train(not self.settings.freeze_norms)
        work = partial(self._train, labelled, negatives, ordinary, pattern_samples(self.settings.patterns, self.seed))
        try:
            within_memory(work, self.device, math.inf, int(self.settings.memory_gb * 2**30), LEAST_POOL)
        except torch.OutOfMemoryError as error:
            raise InputError(f"{self.device} is out of memory; lower model.training.batch or .crop") from error
        self.network.eval().zero_grad()

    def _train(
        self,
        labelled: Sequence[Dataset],
        negatives: Dataset | None,
        ordinary: Sequence[Dataset],
        patterns: list[Sample],
    ) -> None:
        """From the present step on, with as many pictures at a time as the memory allows."""
        memory_gb = memory_budget() / 2**30
        self.replay = None
        if ordinary and self.settings.replay:
            self.replay = self._pool(training_parts(ordinary, None, 0, memory_gb / 4)[0])
        parts = training_parts(labelled, negatives, self.settings.held_out, memory_gb, patterns)
        if self.part_count not in (len(parts), None):  # decoys are numbered within their part
            self.decoys = Decoys.none()
        self.part_count = len(parts)
        pool = gradients = None
        with tqdm(total=1000, desc="fcn", disable=None, bar_format=BAR) as bar:
            while self.progress < 1:
                turn = self.step // TURN_STEPS
                if not (pool and gradients) or len(parts) > 1:
                    del pool, gradients  # only one part fits in memory
                    pool = self._pool(parts[turn % len(parts)])
                    gradients = Graphed(partial(self._gradients, pool), self.device, self.is_compiled)
                if self.step and self.step % TURN_STEPS == 0:
                    self.decoys = mine(self.network, pool, np.random.default_rng([self.seed, self.step]))
                pool.set_decoys(self.decoys)
                self._run(pool, gradients, (turn + 1) * TURN_STEPS, bar)

    def _pool(self, part: Part) -> Pool:
        pool = Pool(*part, self.device)
        if self.is_compiled:  # or each part's length would need a `render` of its own
            torch._dynamo.mark_dynamic(pool.pixels, 0)
        return pool

    @property
    def progress(self) -> float:
        """From 0 to 1, by steps or by minutes, whichever is further."""
        return max(self.step / self.settings.steps, self.seconds / 60 / (self.settings.minutes or math.inf))

    def _optimizers(self) -> list[torch.optim.Optimizer]:
        """One for the hidden layers' filters, and AdamW without decay for the norms and the outputs."""
        rate = self.settings.learning_rate
        hidden = [unit.conv.weight for unit in self.network.units if not unit.spec.is_output]  # type: ignore[union-attr]
        others = [weight for weight in self.network.parameters() if all(weight is not other for other in hidden)]
        muon = partial(Muon, dtype=torch.bfloat16 if self.use_bfloat16 else torch.float32)
        main: Any = muon if self.settings.optimizer == "muon" else torch.optim.AdamW
        return [
            main(hidden, lr=rate, weight_decay=self.settings.weight_decay),
            torch.optim.AdamW(others, rate, (0.9, 0.99), weight_decay=0, fused=self.device.type == "cuda"),
        ]

    def _run(self, pool: Pool, gradients: Graphed, end: int, bar: tqdm) -> None:
        """Until step `end`. A second thread draws the next batch meanwhile."""
        losses = []
        saved_at = self.seconds
        clock = None  # the first step, which compiles, is not counted
        with ThreadPoolExecutor(1) as drawer:
            upcoming = drawer.submit(self._draw, pool, self.step)
            while self.progress < 1 and self.step < end:
                drawn = upcoming.result()
                upcoming = drawer.submit(self._draw, pool, self.step + 1)
                losses.append(gradients(drawn))
                self._learn()
                self.step += 1
                now = time.monotonic()
                self.seconds += now - (clock or now)
                clock = now
                if self.step % LOG_STEPS and self.progress < 1:
                    continue
                self._log(torch.stack(losses).mean(0).tolist(), bar)
                losses.clear()
                if self.seconds - saved_at >= SAVE_SECONDS or self.progress >= 1:
                    self._save()
                    saved_at = self.seconds

    def _draw(self, pool: Pool, step: int) -> list[Batch]:
        """The labelled crops, then any for replay. A seed and a step decide them, so a run can resume."""
        random = np.random.default_rng([self.seed, step])
        if not self.replay:
            return [self._draw_from(pool, self.settings.batch, random)]
        replayed = min(math.ceil(self.settings.replay * self.settings.batch), self.settings.batch - 1)
        counts = (pool, self.settings.batch - replayed), (self.replay, replayed)
        return [self._draw_from(source, count, random) for source, count in counts]

    def _draw_from(self, pool: Pool, count: int, random: np.random.Generator) -> Batch:
        mosaics, targets = draw_mosaics(pool, count, self.settings.crop, random, self.settings.turned)
        augmentation = draw_augmentation(count, self.settings.crop, random, self.settings.inverted)
        targets = without_illegible(targets, augmentation)
        batch = Batch(mosaics, augmentation, padded(targets, count) if self.is_compiled else targets)
        batch = batch.map(torch.from_numpy)
        return batch.map(Tensor.pin_memory) if self.device.type == "cuda" else batch

    def _render(self, pool: Pool, batch: Batch) -> Tensor:
        pixels = self.render(pool.pixels, self.settings.crop, batch.mosaics, batch.augmentation)
        return render.shake(pixels, batch.augmentation)

    def _losses(self, pool: Pool, batches: list[Batch]) -> Tensor:
        labelled, *replayed = batches
        pixels = self._render(pool, labelled)
        own = len(pixels)
        if self.replay:
            pixels = torch.cat([pixels, self._render(self.replay, *replayed)])
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.use_bfloat16, cache_enabled=False):
            predictions = self.forward(pixels, self.convolve)
            earlier = self.anchor.start(pixels, self.convolve) if self.replay else None
            taught = 0 if self.teach is None else self.teach(pixels, predictions, self.convolve)
        losses = detection_loss(predictions[:own], labelled.targets, self.assigner) + taught
        return losses if earlier is None else losses + distillation_loss(predictions, earlier, REPLAY_WEIGHTS, own)

    def _gradients(self, pool: Pool, batches: list[Batch]) -> Tensor:
        """They stay in place from step to step, where a graph can find them. Returns the losses."""
        weights = list(self.network.parameters())
        if gradients := [weight.grad for weight in weights if weight.grad is not None]:
            torch._foreach_zero_(gradients)
        losses = self._losses(pool, batches)
        losses.sum().backward()
        torch.nn.utils.clip_grad_norm_(weights, MAX_GRADIENT_NORM)
        return losses.detach()

    def _learn(self) -> None:
        schedule = min((self.progress + 1e-4) / WARM_UP, 1, (1 - self.progress) / DECAY)
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = self.settings.learning_rate * schedule
            optimizer.step()
        if self.settings.anchor:
            self.anchor.pull(self.settings.anchor * schedule)

    def _log(self, losses: list[float], bar: tqdm) -> None:
        if not all(map(math.isfinite, losses)):
            raise InputError(f"training diverged at step {self.step}; lower the learning_rate")
        self.history.append({"step": self.step} | dict(zip(TERMS, losses, strict=True)))
        bar.set_postfix(step=self.step, loss=f"{sum(losses):.3f}", refresh=False)
        bar.update(min(1000, int(1000 * self.progress)) - bar.n)

    def _save(self) -> None:
        """An optimizer's tensors are named `its number/the weight's number/their own name`."""
        tensors = {f"network/{name}": tensor for name, tensor in self.network.state_dict().items()}
        tensors |= {f"decoys/{name}": torch.from_numpy(column) for name, column in self.decoys._asdict().items()}
        for number, optimizer in enumerate(self.optimizers):
            for index, state in optimizer.state_dict()["state"].items():
                tensors |= {f"{number}/{index}/{name}": tensor for name, tensor in state.items()}
        progress = {"step": self.step, "seconds": self.seconds, "history": self.history, "parts": self.part_count}
        self.checkpoint.save(tensors, progress)

    def _resume(self) -> None:
        if not (saved := self.checkpoint.load()):
            return
        self.step = saved.progress["step"]
        self.seconds = saved.progress["seconds"]
        self.history = saved.progress["history"]
        self.part_count = saved.progress.get("parts")
        if "decoys/boxes" in saved.tensors:  # a checkpoint of 0.1.0 has none
            self.decoys = Decoys(*(saved.tensors[f"decoys/{name}"].numpy() for name in Decoys._fields))
        self.network.load_state_dict({name: saved.tensors[f"network/{name}"] for name in self.network.state_dict()})
        for number, optimizer in enumerate(self.optimizers):
            weights = optimizer.param_groups[0]["params"]
            state: dict[int, dict[str, Tensor]] = {}
            for key, tensor in saved.tensors.items():
                if key.startswith(f"{number}/"):
                    _, index, name = key.split("/")
                    if tensor.ndim:  # in its weight's layout, and on its device
                        tensor = torch.empty_like(weights[int(index)]).copy_(tensor)
                    state.setdefault(int(index), {})[name] = tensor
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cpu":
        is_native: Callable[[], bool] = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)
        return is_native()
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
