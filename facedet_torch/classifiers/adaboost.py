"""AdaBoost over Haar-like features, as a soft cascade."""

from typing import Annotated, Any, Literal

import torch
from torch import Tensor

from facedet_torch.classifiers.base import Classifier, Examples
from facedet_torch.devices import full_precision
from facedet_torch.settings import between, typed
from facedet_torch.windows import Windows
from facedet_torch.windows.cascade import BINS, REJECTED, Cascade, inverse_deviation, to_bins

SIDE = 24  # the features cover the window and 2 px round it
RESOLUTION = 2**-10  # votes are multiples of this, so that their sums are exact in any order
SEARCHED_WINDOWS = 3000  # drawn by weight, in one step
SEARCHED_FEATURES = 1000


class AdaBoost(Classifier, name="adaboost"):
    """A sum of `learners` votes, each read from one feature out of a random `pool`.

    `discrete` is Freund and Schapire's algorithm: a threshold votes ±α, with α = ½·ln((1 - ε)/ε).
    `real` (Schapire and Singer) lets each bin of the feature vote half its log odds, times `shrinkage`.
    The cascade rejects a window once its running sum is below those of all but a `miss` of the faces.
    A window is divided by its deviation, and no other preprocessing applies.
    """

    halo = (SIDE - 20) // 2
    boundary = 0.0
    floor = REJECTED + 1

    @typed
    def __init__(
        self,
        variant: Literal["discrete", "real"],
        learners: Annotated[int, between(1, 100_000)],
        pool: Annotated[int, between(1, 100_000)],
        shrinkage: Annotated[float, between(1e-3, 1)],
        miss: Annotated[float, between(0, 0.5)],
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.variant = variant
        self.learners = learners
        self.pool = pool
        self.shrinkage = shrinkage
        self.miss = miss
        none = torch.zeros(0)
        self._keep(Cascade(none.view(0, 2, 5).int(), none, none.int(), none.view(0, BINS), none.clone()))

    def _keep(self, model: Cascade) -> None:
        for name, buffer in model._asdict().items():
            self.register_buffer(name, buffer)

    @property
    def model(self) -> Cascade:
        return Cascade(*map(self.get_buffer, Cascade._fields))

    def forward(self, windows: Windows) -> Tensor:
        return windows.kernels.cascade(windows.canvas, windows.context_corners, SIDE, self.model)

    def restore(self, state: dict[str, Tensor]) -> None:
        corners = state["rectangles"][..., :4]
        if len({len(part) for part in state.values()}) > 1 or ((corners < 0) | (corners > SIDE)).any():
            raise ValueError("its learners are uneven in number, or reach outside the window")
        super().restore(state)

    def fit(self, examples: Examples) -> None:
        is_face = examples.is_face
        rectangles = haar_features(self.pool).to(is_face.device)
        bins, scales, offsets = _binned(examples.windows.crops(), rectangles)
        signs = 2.0 * is_face - 1
        weights = 0.5 / torch.where(is_face, is_face.sum(), (~is_face).sum())
        count = max(1, round(self.learners * examples.effort**1.5))
        chosen, votes = [], []
        for step in range(1, count + 1):
            chosen.append(self._search(bins, is_face, weights))
            own = bins[chosen[-1]].long()
            histograms = weights.new_zeros(2 * BINS).scatter_add_(0, own + BINS * is_face, weights)
            _, (vote,) = self.weak_learner(histograms.view(1, 2, BINS))
            votes.append((vote / RESOLUTION).round() * RESOLUTION)
            weights = weights * torch.exp(-signs * votes[-1][own])
            weights /= weights.sum()
            if step == count or step % max(1, count // 4) == 0:
                table = torch.stack(votes)
                floors = self._floors(table, bins[chosen][:, is_face])
                self._keep(Cascade(rectangles[chosen], scales[chosen], offsets[chosen], table, floors))
                examples.after_pass()

    def weak_learner(self, histograms: Tensor) -> tuple[Tensor, Tensor]:
        """From (F, 2, BINS) weights of non-faces and faces: each feature's cost, and its (F, BINS) votes."""
        if self.variant == "real":
            padded = torch.cat([histograms[..., :1], histograms, histograms[..., -1:]], 2)
            others, faces = ((padded[..., :-2] + 2 * histograms + padded[..., 2:]) / 4 + 1e-4).unbind(1)
            return (others * faces).sqrt().sum(1), self.shrinkage / 2 * (faces / others).log()
        others, faces = histograms.cumsum(2).unbind(1)
        errors = faces + others[:, -1:] - others  # of saying "face" above each bin
        split = (errors - 0.5).abs().argmax(1, keepdim=True)
        error = errors.gather(1, split).clamp(1e-6, 1 - 1e-6)  # above ½, α is negative and turns the rule round
        above = torch.arange(BINS, device=histograms.device) > split
        return error.minimum(1 - error)[:, 0], (2 * above - 1) * ((1 - error) / error).log() / 2

    def _search(self, bins: Tensor, is_face: Tensor, weights: Tensor) -> int:
        """The best of a batch of features, on windows drawn in proportion to their weights."""
        device = bins.device
        tried = torch.randperm(len(bins))[:SEARCHED_FEATURES].to(device)
        if len(weights) > SEARCHED_WINDOWS:
            marks = (torch.arange(SEARCHED_WINDOWS) + torch.rand(())).to(device) / SEARCHED_WINDOWS
            drawn = torch.searchsorted(weights.cumsum(0), marks).clamp(max=len(weights) - 1)
            slots = bins[tried[:, None], drawn].add_(is_face[drawn], alpha=BINS)
            weights = torch.full_like(marks, 1 / SEARCHED_WINDOWS)
        else:
            slots = bins[tried].add_(is_face, alpha=BINS)
        histograms = weights.new_zeros(len(tried), 2 * BINS).scatter_add_(1, slots.long(), weights.expand_as(slots))
        costs, _ = self.weak_learner(histograms.view(-1, 2, BINS))
        return int(tried[costs.argmin()])

    def _floors(self, votes: Tensor, face_bins: Tensor) -> Tensor:
        """The early learners, where rejecting saves most, spend the allowance of misses."""
        running = votes.gather(1, face_bins.long()).cumsum(0)
        allowed = self.miss * running.shape[1] * (1 - 0.97 ** torch.arange(1, len(votes) + 1))
        floors = []
        alive = torch.ones_like(running[0], dtype=torch.bool)
        lost = 0
        for sums, most in zip(running, allowed.tolist(), strict=True):
            lowest = sums.masked_fill(~alive, torch.inf).topk(max(0, int(most) - lost) + 1, largest=False).values[-1]
            # Unseen faces sum lower than those trained on, so a floor never rises above the boundary.
            floors.append(lowest.clamp(max=0))
            alive &= sums >= floors[-1]
            lost = int((~alive).sum())
        return torch.stack(floors)

    def pictures(self) -> dict[str, Tensor]:
        model = self.model
        trend = (model.votes * torch.linspace(-1, 1, BINS, device=model.votes.device)).sum(1) * model.scales
        drawn = masks(model.rectangles)
        return {"first feature": drawn[0], "all features, weighted": torch.einsum("t,tyx->yx", trend, drawn)}


def haar_features(count: int) -> Tensor:
    """(count, 2, 5): edges, lines, spots and pairs of equal boxes, at random. Each sums to zero on a blank."""
    shapes = torch.tensor([[2, 1], [1, 2], [3, 1], [1, 3], [3, 3], [1, 1], [1, 1]])  # in units
    shape = shapes[torch.randint(len(shapes), (count,))]
    is_pair = (shape == 1).all(1, keepdim=True)
    unit = (torch.rand(count, 2) ** 2 * (SIDE // shape.clamp(min=2))).long() + 1
    corner = (torch.rand(count, 2) * (SIDE - unit * shape + 1)).long()
    partner = (corner + (4 * torch.randn(count, 2)).round().long()).clamp(min=0).minimum(SIDE - unit)
    inner = torch.where(is_pair, partner, corner + unit * (shape // 2))
    whole = torch.cat([corner, corner + unit * shape, torch.ones(count, 1, dtype=torch.long)], 1)
    return torch.stack([whole, torch.cat([inner, inner + unit, -shape.prod(1, keepdim=True)], 1)], 1).int()


def masks(rectangles: Tensor) -> Tensor:
    """(T, SIDE, SIDE): each feature's weight at each pixel."""
    top, left, bottom, right, weight = rectangles[..., None, None].unbind(2)
    x = torch.arange(SIDE, device=rectangles.device)
    return (weight * ((x[:, None] >= top) & (x[:, None] < bottom) & (x >= left) & (x < right))).sum(1).float()


def _binned(crops: Tensor, rectangles: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(F, N) uint8 bins of every feature on every crop, and the scales and offsets that spread them."""
    pixels = crops.flatten(1)
    inverse = inverse_deviation(pixels.sum(1), pixels.int().square().sum(1), SIDE * SIDE)
    some = torch.randperm(len(pixels))[:2000].to(pixels.device)
    pixels = pixels.float()
    parts = []
    for weights in masks(rectangles).flatten(1).split(128):
        with full_precision(pixels.device):
            sums = weights @ pixels.T  # whole numbers below 2²⁴, so the same as from an integral image
        low, high = (sums[:, some] * inverse[some]).quantile(sums.new_tensor([0.01, 0.99]), 1, keepdim=True)
        scales = BINS / (high - low).clamp(min=1e-6)
        offsets = (-low * scales).round().int()
        parts.append((to_bins(sums, inverse, scales, offsets).to(torch.uint8), scales[:, 0], offsets[:, 0]))
    bins, scales, offsets = map(torch.cat, zip(*parts, strict=True))
    return bins, scales, offsets
