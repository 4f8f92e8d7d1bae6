"""Files of eye positions, which BioID, XM2VTS and AR share."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from facedet_torch.data.annotations import read_lines, table
from facedet_torch.errors import InputError


class Scheme(NamedTuple):
    """Whose points a .pts file holds."""

    points: int
    first_eye: list[int]  # the points whose mean is its centre
    second_eye: list[int]


SCHEMES = {
    "cootes": Scheme(68, [31], [36]),
    "ibug": Scheme(68, list(range(36, 42)), list(range(42, 48))),
    "fgnet": Scheme(22, [0], [1]),
}


def read_eyes(path: Path, scheme: str = "") -> Tensor:
    """(1, 2, 2), from a .pts file in the given scheme, or from a file of four numbers."""
    lines = list(read_lines(path))
    if path.suffix.lower() != ".pts":
        if not lines:
            raise InputError(f"{path} holds no eye positions")
        per_line = max(4 // len(lines), 1)
        return table([number for line in lines for number in line.numbers(per_line)][:4], 2, 2)
    expected, *eyes = SCHEMES[scheme]
    points = table([line.numbers(2) for line in lines if not line.fields[0].startswith(("v", "n", "{", "}"))], 2)
    if len(points) != expected:
        raise InputError(f"{path} holds {len(points)} points, not {expected}")
    return torch.stack([points[eye].mean(0) for eye in eyes])[None]
