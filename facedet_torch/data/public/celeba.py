"""CelebA: one labelled face an image, with attributes."""

from facedet_torch.data.annotations import Line, from_corner_and_size, make_sample, read_lines, table
from facedet_torch.data.folder import Folder
from facedet_torch.errors import InputError, check_choice
from facedet_torch.structures import Dataset

SPLITS = ("train", "val", "test")
SUBSETS = {
    "occlusion": ("Eyeglasses", "Wearing_Hat"),
    "expression": ("Mouth_Slightly_Open", "Narrow_Eyes"),
    "make-up": ("Heavy_Makeup",),
    "blur": ("Blurry",),
}


def load(folder: Folder, split: str = "test") -> Dataset:
    """A part of the images is enough."""
    check_choice("split", split, SPLITS)
    candidates = (path for path in folder.root.rglob("img_celeba") if path.is_dir())
    originals = Folder(next(candidates, folder.root / "img_celeba"))
    _, boxes = _read_list(folder, "bbox")
    _, points = _read_list(folder, "landmarks")
    columns, attributes = _read_list(folder, "attr")
    partition = read_lines(folder.require("list_eval_partition.txt"))
    chosen = {line.fields[0]: line for line in partition if line.numbers(1, 1)[0] == SPLITS.index(split)}
    samples = []
    for name, image in sorted(originals.find_images(chosen).items()):
        if not all(name in listed for listed in (boxes, points, attributes)):
            raise InputError(f"{chosen[name]}: {name} is missing from the lists of boxes, landmarks or attributes")
        box = table(boxes[name].numbers(4, 1), 4)
        flags = dict(zip(columns, attributes[name].numbers(len(columns), 1), strict=True))
        tags = {tag for tag, names in SUBSETS.items() if any(flags.get(flag) == 1 for flag in names)}
        if box[0, 2:].min() > 0:
            landmarks = table(points[name].numbers(10, 1), 5, 2)
            samples.append(make_sample(name, image, from_corner_and_size(box), landmarks, [tags]))
    # Its boxes take in the hair, so overlap with a detector's box would measure style.
    return Dataset("celeba", samples, "centre", complete=False)


def _read_list(folder: Folder, kind: str) -> tuple[list[str], dict[str, Line]]:
    """Its columns, and its lines by image. A count comes first."""
    path = folder.require(f"list_{kind}_celeba.txt")
    if len(lines := list(read_lines(path))) < 2:
        raise InputError(f"{path} has no header")
    return lines[1].fields, {line.fields[0]: line for line in lines[2:]}
