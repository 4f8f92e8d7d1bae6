"""What every classifier is."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from facedet_torch.errors import check_choice
from facedet_torch.ops.preprocessing import PREPROCESSINGS
from facedet_torch.windows import Windows


@dataclass(frozen=True)
class Examples:
    """Training windows. A learner that works in passes calls `after_pass`, for its learning curve."""

    windows: Windows
    is_face: Tensor  # (N,) bool
    after_pass: Callable[[], None] = lambda: None
    effort: float = 1.0  # below 1 in early bootstrap rounds, whose classifier only has to find false hits

    @property
    def faces(self) -> Windows:
        return self.windows[self.is_face]

    @property
    def scenery(self) -> Windows:
        return self.windows[~self.is_face]

    def batches(self, size: int) -> tuple[Tensor, ...]:
        """The indices of one shuffled pass."""
        return torch.randperm(len(self.is_face)).to(self.is_face.device).split(size)


def centred(pixels: Tensor) -> Tensor:
    """Grey levels as learners take them: from -1 to 1."""
    return (pixels.float() - 128).div_(128)


class Classifier(nn.Module):
    """Scores windows: the higher, the more like a face. What `fit` learns lives in buffers or parameters."""

    registry: ClassVar[dict[str, type["Classifier"]]] = {}
    name: ClassVar[str]
    size = 20  # of a window: 20 or 60
    halo = 0  # pixels of context that `Windows.dense` needs, a multiple of size / 20
    boundary: float | None = None  # for a learner that tells two classes apart, the score between them
    floor = -math.inf  # a window that scores no more was rejected outright, and is never a detection

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name:
            cls.name = name
            Classifier.registry[name] = cls

    def __init__(self, preprocessing: str = "both", template_preprocessing: str | None = None) -> None:
        super().__init__()
        self.preprocessing = preprocessing
        self.template_preprocessing = template_preprocessing or preprocessing  # of the training windows
        check_choice("preprocessing", self.preprocessing, PREPROCESSINGS)
        check_choice("preprocessing", self.template_preprocessing, PREPROCESSINGS)
        self.arguments: dict[str, Any] = {}

    def fit(self, examples: Examples) -> None:
        """Learn from scratch. Random numbers come from torch's CPU generator, which the caller seeds."""
        raise NotImplementedError

    def forward(self, windows: Windows) -> Tensor:
        """(N,) float32 scores."""
        raise NotImplementedError

    def pictures(self) -> dict[str, Tensor]:
        """What was learned, as titled 2-D tensors for the report."""
        return {}

    def affine(self, windows: Windows, weights: Tensor, bias: Tensor) -> Tensor:
        """weights · centred(pixels) + bias."""
        return windows.project(weights.view(1, self.size, self.size) / 128).dots[0] + bias

    def restore(self, state: dict[str, Tensor]) -> None:
        """`load_state_dict`, for buffers too whose first dimension the data decided."""
        for name, buffer in self.named_buffers(recurse=False):
            if name in state and buffer.shape[:1] == (0,) and buffer.shape[1:] == state[name].shape[1:]:
                setattr(self, name, buffer.new_empty(state[name].shape))
        self.load_state_dict(state)
        # The kernels check no shapes, so plain torch tries the weights first.
        side, device = self.size + 2 * self.halo, next(itertools.chain(self.buffers(), self.parameters())).device
        self(
            Windows.from_crops(torch.zeros(1, side, side, dtype=torch.uint8, device=device), self.size, "none", "torch")
        )


class MeanFace(Classifier):
    """A classifier that starts from the average of the training faces."""

    template: Tensor

    def __init__(self, **common: Any) -> None:
        super().__init__(**common)
        self.register_buffer("template", torch.zeros(self.size, self.size))

    def fit(self, examples: Examples) -> None:
        self.template = examples.faces.pixels().float().mean(0)

    def pictures(self) -> dict[str, Tensor]:
        return {"mean face": self.template}
