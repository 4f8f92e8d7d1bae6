"""Matching a directional image with a constructed template (after Maio and Maltoni)."""

import itertools
import math
from collections.abc import Sequence
from typing import Annotated, Any

import torch
from msgspec import Meta
from torch import Tensor

from facedet_torch.classifiers.base import Classifier, Examples
from facedet_torch.settings import between, typed
from facedet_torch.windows import Windows

HORIZONTAL = 0.0
VERTICAL = math.pi / 2
# The left half of the face on the 20 × 20 grid: rows, columns, direction, weight.
STROKES = {
    "brow": (range(1, 3), range(2, 8), HORIZONTAL, 1.0),
    "eye": (range(3, 7), range(3, 7), HORIZONTAL, 1.0),
    "nose": (range(4, 10), range(8, 10), VERTICAL, 1.0),
    "mouth": (range(13, 18), range(7, 10), HORIZONTAL, 1.0),
}


class Gradient(Classifier, name="gradient"):
    """Minus the distance between the window's directions and the strokes of a drawn face.

    Training chooses, from those offered, the side of a cell's neighbourhood and the contrast at which
    an edge has full weight: the pair that lifts most faces above all but 1% of the other windows.
    """

    size = 60
    cells: Tensor
    strokes: Tensor

    @typed
    def __init__(
        self,
        blocks: Annotated[Sequence[Annotated[int, between(2, 7)]], Meta(min_length=1, max_length=30)],
        contrasts: Annotated[Sequence[Annotated[float, between(0.01, 1000)]], Meta(min_length=1, max_length=30)],
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.choices = list(itertools.product(blocks, contrasts))
        drawn = torch.tensor(
            [
                (row, column, math.cos(2 * angle), math.sin(2 * angle), weight)
                for rows, columns, angle, weight in STROKES.values()
                for row, left in itertools.product(rows, columns)
                for column in (left, 19 - left)
            ]
        )
        drawn[:, 4] /= drawn[:, 4].sum()
        self.register_buffer("cells", drawn[:, :2].long(), persistent=False)
        self.register_buffer("strokes", drawn[:, 2:].contiguous(), persistent=False)
        self.choice = self.choices[0]

    def fit(self, examples: Examples) -> None:
        def faces_found(choice: tuple[int, float]) -> float:
            self.choice = choice
            bar = self(examples.scenery).quantile(0.99)
            return float((self(examples.faces) > bar).float().mean())

        self.choice = max(self.choices, key=faces_found)

    def forward(self, windows: Windows) -> Tensor:
        distance, (side, contrast) = windows.kernels.direction_distance, self.choice
        return -windows.map_pixels(lambda tile: distance(tile, self.cells, self.strokes, side, float(contrast)))

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.choices.index(self.choice))

    def set_extra_state(self, state: Tensor) -> None:
        self.choice = self.choices[int(state)]

    def pictures(self) -> dict[str, Tensor]:
        drawing = torch.ones(20, 5, 20, 5)
        for (row, column), (cosine, *_) in zip(self.cells.tolist(), self.strokes.tolist(), strict=True):
            cell = drawing[row, :, column]
            (cell if cosine > 0 else cell.T)[2] = 0
        return {"constructed strokes": drawing.view(100, 100)}
