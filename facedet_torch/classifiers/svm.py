"""Support vector machines. scikit-learn fits them, and tensor operations score them."""

import math
import warnings
from typing import Annotated, Any, Literal

import torch
from torch import Tensor

from facedet_torch.classifiers.base import Classifier, Examples, centred
from facedet_torch.errors import InputError
from facedet_torch.settings import between, typed
from facedet_torch.windows import Windows
from facedet_torch.windows.filters import HOG_BINS, HOG_CELLS, HOG_HALO, oriented_gradients

HARD = 1e6  # the penalty that stands for a hard margin


class SVM(Classifier, name="svm"):
    """Σ αᵢ·K(xᵢ, x) + b, on the preprocessed `pixels` or on `hog`, histograms of oriented gradients.

    K is x·y (`linear`), (γ·x·y + 1)^degree (`polynomial`) or exp(-γ‖x - y‖²) (`rbf`). `penalty` is the
    soft margin's C; `null` asks for a hard margin. Fitting a kernel takes time as the square of the
    number of windows, so it uses at most `kernel_windows` of them.
    """

    boundary = 0.0
    vectors: Tensor  # the support vectors; for a linear kernel, their weighted sum
    alphas: Tensor
    bias: Tensor

    @typed
    def __init__(
        self,
        features: Literal["pixels", "hog"],
        kernel: Literal["linear", "polynomial", "rbf"],
        penalty: Annotated[float, between(1e-9, HARD)] | None,
        gamma: Annotated[float, between(1e-9, 1e3)],
        degree: Annotated[int, between(1, 10)],
        kernel_windows: Annotated[int, between(2, 10**6)],
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.uses_hog = features == "hog"
        self.kernel = kernel
        self.penalty = penalty
        self.gamma = gamma
        self.degree = degree
        self.kernel_windows = kernel_windows
        if self.uses_hog:
            self.size, self.halo = 60, HOG_HALO
        length = HOG_CELLS**2 * HOG_BINS if self.uses_hog else self.size**2
        self.register_buffer("vectors", torch.zeros(0, length))
        self.register_buffer("alphas", torch.zeros(0))
        self.register_buffer("bias", torch.zeros(()))

    def fit(self, examples: Examples) -> None:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.svm import SVC, LinearSVC

        is_fast = self.kernel == "linear" and self.penalty is not None
        chosen = torch.cat(examples.batches(2**30))[: None if is_fast else self.kernel_windows]
        x = self.describe(examples.windows[chosen]).cpu().numpy()
        y = examples.is_face[chosen].cpu().numpy()
        if is_fast:
            solver = LinearSVC(C=self.penalty, loss="hinge", tol=0.1, intercept_scaling=5, random_state=0)
        else:
            kernel = "poly" if self.kernel == "polynomial" else self.kernel
            solver = SVC(
                C=self.penalty or HARD,
                kernel=kernel,
                gamma=self.gamma,
                degree=self.degree,
                coef0=1,
                max_iter=2_000_000,
                cache_size=1000,
            )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            solver.fit(x, y)
        if self.penalty is None and solver.score(x, y) < 1:
            raise InputError("no hard margin separates these windows; give svm a penalty, or another kernel")
        is_linear = self.kernel == "linear"
        self.vectors = self.bias.new_tensor(solver.coef_ if is_linear else solver.support_vectors_)
        self.alphas = self.bias.new_tensor([1.0] if is_linear else solver.dual_coef_[0])
        self.bias = self.bias.new_tensor(solver.intercept_[0])

    def describe(self, windows: Windows) -> Tensor:
        """(N, D): the feature vectors of training crops."""
        if self.uses_hog:
            return torch.cat([self._cells(batch) for batch in windows.in_batches(256)])
        return centred(windows.pixels()).flatten(1)

    def decide(self, x: Tensor) -> Tensor:
        """(N,): the decision values of feature vectors."""
        similarity = x @ self.vectors.T
        if self.kernel == "polynomial":
            similarity = (self.gamma * similarity + 1) ** self.degree
        elif self.kernel == "rbf":
            lengths = x.square().sum(1, keepdim=True) + self.vectors.square().sum(1)
            similarity = (self.gamma * (2 * similarity - lengths)).exp()
        return similarity @ self.alphas + self.bias

    def forward(self, windows: Windows) -> Tensor:
        if self.uses_hog and self.kernel == "linear":
            weights = self.vectors.view(HOG_CELLS, HOG_CELLS, HOG_BINS)
            return windows.kernels.hog_dots(windows.canvas, windows.corners, weights) + self.bias
        if self.uses_hog:
            return self._cells(windows, self.decide)
        if self.kernel == "linear":
            return self.affine(windows, self.vectors[0], self.bias)
        return windows.map_pixels(lambda tile: self.decide(centred(tile).flatten(1)), pixels=2**19)

    def _cells(self, windows: Windows, then: Any = lambda x: x) -> Tensor:
        cells = [(2 * y, 2 * x) for y in range(HOG_CELLS) for x in range(HOG_CELLS)]
        return windows.dense(oriented_gradients, cells, lambda tile: then(tile.flatten(1)))

    def pictures(self) -> dict[str, Tensor]:
        weights = self.alphas @ self.vectors
        if not self.uses_hog:
            return {"weighted sum of support vectors": weights.view(self.size, self.size)}
        x = torch.arange(-5.5, 6)
        angle = (torch.arange(HOG_BINS) + 0.5) * 2 * math.pi / HOG_BINS
        strokes = (-((x * angle.cos()[:, None, None] + x[:, None] * angle.sin()[:, None, None]) ** 2)).exp()
        drawn = torch.einsum("rcb,byx->rycx", weights.cpu().view(HOG_CELLS, HOG_CELLS, HOG_BINS).relu() ** 2, strokes)
        return {"edges that vote for a face": drawn.reshape(120, 120).sqrt()}
