"""The hard subsets of a set: its own tags, face sizes, and our measure of a complex background."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy import ndarray
from torch import Tensor

from facedet_torch.images import sample_pixels, to_grey
from facedet_torch.structures import Dataset, Sample

SIZES = {"small faces": (0, 32), "medium faces": (32, 96), "large faces": (96, np.inf)}
CLUTTER_SIDE, EDGE = 256, 16


def clutter(sample: Sample, grey: Tensor) -> float:
    """Ours: the share of the background on an edge of over 16 grey levels, at 256 px along the longer side."""
    scale = CLUTTER_SIDE / max(grey.shape)
    small = F.adaptive_avg_pool2d(grey[None].float(), [max(2, round(side * scale)) for side in grey.shape])[0]  # type: ignore[arg-type]
    edges = torch.hypot(small.diff(dim=0)[:, 1:], small.diff(dim=1)[1:]) > EDGE
    background = torch.ones_like(edges)
    for (x, y), size in zip((sample.centres * scale).tolist(), (sample.sizes * scale).tolist(), strict=True):
        top, bottom, left, right = (max(0, round(side)) for side in (y - size, y + size, x - size, x + size))
        background[top:bottom, left:right] = False
    return float(edges[background].float().mean().nan_to_num())


def subsets_of(dataset: Dataset) -> dict[str, ndarray]:
    """Masks over the set's faces. A subset with none that count is left out."""
    samples = dataset.samples
    counted = ~torch.cat([sample.ignored for sample in samples]).numpy()
    masks = {"all": counted}
    names = dict.fromkeys(name for sample in samples for name in sample.tags)
    for name in sorted(names, key=lambda name: name not in ("easy", "medium", "hard")):
        masks[name] = np.concatenate(
            [s.tags[name].numpy() if name in s.tags else np.zeros(len(s), bool) for s in samples]
        )
    sizes = torch.cat([sample.sizes for sample in samples]).numpy()
    masks |= {name: (sizes > low) & (sizes <= high) for name, (low, high) in SIZES.items()}
    if counted.any() and "complex background" not in masks:
        measures = np.array([clutter(sample, to_grey(sample_pixels(sample))) for sample in samples])
        masks["complex background"] = np.repeat(measures > np.quantile(measures, 2 / 3), [len(s) for s in samples])
    return {name: mask for name, mask in masks.items() if name == "all" or (mask & counted).any()}
