"""What the public sets' loaders share: lines of numbers, and building a sample from tensors."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from facedet_torch.errors import InputError
from facedet_torch.files import read_text
from facedet_torch.structures import Sample


@dataclass(frozen=True)
class Line:
    """A line of an annotation file, split on white space."""

    path: Path
    number: int
    fields: list[str]

    def __str__(self) -> str:
        return f"{self.path}, line {self.number}"

    def numbers(self, count: int, start: int = 0) -> list[float]:
        try:
            values = [float(field) for field in self.fields[start : start + count]]
        except ValueError:
            values = []
        if len(values) < count or not all(map(math.isfinite, values)):
            raise InputError(f"{self}: expected {count} numbers in {' '.join(self.fields)[:80]!r}")
        return values


def read_lines(path: Path, comment: str | None = "#") -> Iterator[Line]:
    """Without empty lines and comments."""
    for number, text in enumerate(read_text(path).splitlines(), 1):
        if (fields := text.split()) and not (comment and fields[0].startswith(comment)):
            yield Line(path, number, fields)


def read_blocks(path: Path, placeholder: bool = False) -> Iterator[tuple[Line, list[Line]]]:
    """A name, a count and that many lines, over and over. With `placeholder`, a line of zeros follows a count of 0."""
    lines = list(read_lines(path))
    at = 0
    while at < len(lines):
        count = int(lines[at + 1].numbers(1)[0]) if at + 1 < len(lines) else -1
        end = at + 2 + count
        if count < 0 or end > len(lines):
            raise InputError(f"{lines[at]}: the file ends before this image's faces do")
        yield lines[at], lines[at + 2 : end]
        has_placeholder = placeholder and count == 0 and end < len(lines) and lines[end].fields[0] == "0"
        at = end + has_placeholder


def table(values: Any, *shape: int) -> Tensor:
    """float32 (N, *shape)."""
    return torch.from_numpy(np.array(values, np.float32).reshape(-1, *shape))


def from_corner_and_size(boxes: Tensor) -> Tensor:
    return torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:4]], 1)


def make_sample(
    name: str,
    image: Path | Callable[[], Tensor],
    boxes: Tensor | None = None,
    points: Tensor | None = None,
    tags: dict[str, Tensor] | Sequence[Collection[str]] = (),
    page: int = 0,
    time: float | None = None,
    **extras: Tensor,
) -> Sample:
    """`boxes` are (N, 4). `points` are (N, up to 5, 2), eyes first. `tags` are masks, or else each face's tag names."""
    count = len(boxes) if boxes is not None else len(points) if points is not None else 0
    landmarks = torch.full((count, 5, 2), math.nan)
    if points is not None:
        landmarks[:, : points.shape[1]] = points
        _put_left_first(landmarks.numpy())
    if not isinstance(tags, dict):
        faces = tags
        tags = {tag: torch.tensor([tag in face for face in faces]) for tag in sorted(set().union(*faces))}
    boxes = torch.full((count, 4), math.nan) if boxes is None else boxes
    return Sample(name, image, boxes, landmarks, tags, extras, page, time)


def _put_left_first(landmarks: np.ndarray) -> None:
    """The sets disagree on whose left they mean. Ours is the image's, once a lying or inverted face is upright."""
    down = landmarks[:, 3:].mean(1) - landmarks[:, :2].mean(1)
    is_turned = down[:, 1] < np.abs(down[:, 0]) / 2
    rightwards = np.where(is_turned[:, None], down[:, ::-1] * [1, -1], [1, 0])
    for pair in (landmarks[:, :2], landmarks[:, 3:]):
        swapped = ((pair[:, 1] - pair[:, 0]) * rightwards).sum(1) < 0
        pair[swapped] = pair[swapped, ::-1]
