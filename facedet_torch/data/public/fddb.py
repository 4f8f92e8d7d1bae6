"""FDDB: faces as ellipses."""

import torch
from torch import Tensor

from facedet_torch.data.annotations import make_sample, read_blocks, table
from facedet_torch.data.folder import Folder
from facedet_torch.images import read_size
from facedet_torch.structures import Dataset


def load(folder: Folder) -> Dataset:
    lists = [path for path in folder.files if path.name.lower().endswith("ellipselist.txt")]
    blocks = [block for path in lists for block in read_blocks(path)]
    images = folder.images({header.fields[0]: header for header, _ in blocks})
    samples = []
    for header, lines in blocks:
        name = header.fields[0]
        ellipses = table([line.numbers(5) for line in lines], 5)
        size = torch.tensor(read_size(images[name]))
        samples.append(make_sample(name, images[name], _bounds(ellipses), ellipses=ellipses, image_size=size))
    return Dataset("fddb", samples, "fddb", caveat="FDDB may share photos with LFW, part of the training data.")


def _bounds(ellipses: Tensor) -> Tensor:
    major, minor, angle, x, y = ellipses.T
    across = torch.hypot(major * angle.cos(), minor * angle.sin())
    down = torch.hypot(major * angle.sin(), minor * angle.cos())
    return torch.stack([x - across, y - down, x + across, y + down], 1)
