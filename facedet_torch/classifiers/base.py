"""What every classifier is."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import torch
from torch import Tensor, nn

from facedet_torch.settings import between, checked
from facedet_torch.windows import Windows
from facedet_torch.windows.preprocessing import Preprocessing

Epochs = Annotated[int, between(1, 10_000)]


@dataclass(frozen=True)
class Examples:
    """What a classifier learns from.

    Attributes:
        windows: N training windows.
        is_face: bool (N,).
        after_pass: A learner that works in passes calls it after each, for its learning curve.
        effort: Below 1 in early bootstrap rounds, whose classifier only has to find false hits.
    """

    windows: Windows
    is_face: Tensor
    after_pass: Callable[[], None] = lambda: None
    effort: float = 1.0

    @property
    def faces(self) -> Windows:
        """The windows that show a face."""
        return self.windows[self.is_face]

    @property
    def scenery(self) -> Windows:
        """The windows that show none."""
        return self.windows[~self.is_face]

    def batches(self, size: int) -> tuple[Tensor, ...]:
        """The indices of one shuffled pass."""
        return torch.randperm(len(self.is_face)).to(self.is_face.device).split(size)


def centred(pixels: Tensor) -> Tensor:
    """Grey levels from 0 to 255, of any shape, as learners take them: float32 from -1 to 1."""
    return (pixels.float() - 128).div_(128)


class Classifier(nn.Module):
    """Scores windows: the higher, the more like a face. What `fit` learns lives in buffers or parameters.

    A subclass gives its name as `class Fisher(Classifier, name="fisher")`, and takes its yaml's settings as arguments.
    """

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
        """`template_preprocessing` is that of the training windows, if it differs."""
        super().__init__()
        self.preprocessing = checked("preprocessing", preprocessing, Preprocessing)
        self.template_preprocessing = checked("preprocessing", template_preprocessing or preprocessing, Preprocessing)
        self.arguments: dict[str, Any] = {}

    def fit(self, examples: Examples) -> None:
        """Learn from scratch. Random numbers come from torch's CPU generator, which the caller seeds."""
        raise NotImplementedError

    def forward(self, windows: Windows) -> Tensor:
        """The float32 (N,) scores of N windows."""
        raise NotImplementedError

    def pictures(self) -> dict[str, Tensor]:
        """What was learned, as titled 2-D tensors for the report."""
        return {}

    def affine(self, windows: Windows, weights: Tensor, bias: Tensor) -> Tensor:
        """(N,): weights · centred(pixels) + bias, for size² weights and a scalar bias."""
        return windows.project(weights.view(1, self.size, self.size) / 128).dots[0] + bias

    def restore(self, state: dict[str, Tensor]) -> None:
        """`load_state_dict`, for buffers too whose first dimension the data decided."""
        for name, buffer in self.named_buffers(recurse=False):
            if name in state and buffer.shape[:1] == (0,) and buffer.shape[1:] == state[name].shape[1:]:
                setattr(self, name, buffer.new_empty(state[name].shape))
        self.load_state_dict(state)
        # The kernels check no shapes, so plain torch tries the weights first.
        side = self.size + 2 * self.halo
        device = next(itertools.chain(self.buffers(), self.parameters())).device
        blank = torch.zeros(1, side, side, dtype=torch.uint8, device=device)
        self(Windows.from_crops(blank, self.size, "none", "torch"))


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
