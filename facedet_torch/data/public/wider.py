"""WIDER FACE, with RetinaFace's landmarks where they lie beside it."""

from pathlib import Path

import torch
from torch import Tensor

from facedet_torch.data.annotations import Line, from_corner_and_size, make_sample, read_blocks, read_lines, table
from facedet_torch.data.folder import Folder
from facedet_torch.errors import InputError, check_choice
from facedet_torch.structures import Dataset

DIFFICULTIES = ("easy", "medium", "hard")


def load(folder: Folder, split: str = "val") -> Dataset:
    check_choice("split", split, ["train", "val"])
    originals = Folder(folder.root / f"WIDER_{split}" / "images")
    points = _read_landmarks(originals.root.parent / "label.txt") if split == "train" else {}
    subsets = {name: _read_subset(folder.require(f"wider_{name}_val.mat")) for name in DIFFICULTIES if split == "val"}
    blocks = read_blocks(folder.require(f"wider_face_{split}_bbx_gt.txt"), placeholder=True)
    labelled = [(header, rows) for header, rows in blocks if rows]  # an image with no label may show a crowd
    images = originals.images({header.fields[0]: header for header, _ in labelled})
    samples = []
    for header, rows in labelled:
        name = header.fields[0]
        faces = table([row.numbers(10) for row in rows], 10)
        boxes = from_corner_and_size(faces)
        blur, expression, illumination, invalid, occlusion, pose = faces[:, 4:].T
        tags = {"blur": blur > 1, "expression": expression > 0, "illumination": illumination > 0}
        tags |= {"occlusion": occlusion > 0, "pose": pose > 0}
        ignored = (invalid > 0) | (faces[:, 2:4].amin(1) <= 0)
        for subset, members in subsets.items():
            if (chosen := members.get(Path(name).stem)) is None or (chosen >= len(faces)).any():
                raise InputError(f"{header}: {name} does not agree with wider_{subset}_val.mat")
            tags[subset] = torch.zeros(len(faces), dtype=torch.bool).index_fill(0, chosen, True)
            ignored = ~tags[subset]  # the last, hard, holds the other two
        landmarks = _plausible(points[name], boxes) if len(points.get(name, ())) == len(faces) else None
        samples.append(make_sample(name, images[name], boxes, landmarks, tags, ignored=ignored))
    return Dataset("wider", samples, "wider")


def _read_subset(path: Path) -> dict[str, Tensor]:
    from scipy.io import loadmat

    try:
        events = loadmat(path, variable_names=["file_list", "gt_list"])
        return {
            str(name[0]): torch.tensor(members.ravel().tolist(), dtype=torch.long) - 1
            for names, lists in zip(events["file_list"][:, 0], events["gt_list"][:, 0], strict=True)
            for name, members in zip(names[:, 0], lists[:, 0], strict=True)
        }
    except Exception as error:  # SciPy raises many kinds on damaged files
        raise InputError(f"cannot read {path}: {error}") from error


def _read_landmarks(path: Path) -> dict[str, Tensor]:
    blocks: dict[str, list[Line]] = {}
    rows: list[Line] = []
    for row in read_lines(path, comment=None) if path.is_file() else ():
        if row.fields[0] == "#":
            rows = blocks[row.fields[-1]] = []
        else:
            rows.append(row)
    return {name: table([row.numbers(15, 4) for row in rows], 5, 3)[..., :2] for name, rows in blocks.items()}


def _plausible(points: Tensor, boxes: Tensor) -> Tensor:
    """NaN for faces with no landmarks, and for the few whose points are swapped or belong to a neighbour."""
    sides = (boxes[:, 2:] - boxes[:, :2])[:, None]
    near = ((points - boxes[:, None, :2]) / sides - 0.5).abs().amax((1, 2)) < 0.75
    across = points[:, 1] - points[:, 0] + points[:, 4] - points[:, 3]
    down = points[:, 3:].mean(1) - points[:, :2].mean(1)
    handed = across[:, 0] * down[:, 1] - across[:, 1] * down[:, 0] >= 0
    good = near & handed & (down[:, 1] > 0) & (points >= 0).all(2).all(1)
    return torch.where(good[:, None, None], points, torch.nan)
