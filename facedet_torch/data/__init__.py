"""One loader for each layout of a dataset, behind `open_dataset`."""

import fnmatch
import inspect
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from facedet_torch.data import exports, portraits, scenes, tables, wider
from facedet_torch.data.files import Folder
from facedet_torch.errors import InputError, check_choice
from facedet_torch.structures import Dataset

LOADERS: dict[str, Callable[..., Dataset]] = {
    "wider": wider.load_wider,
    "wflw": scenes.load_wflw,
    "fddb": scenes.load_fddb,
    "cmu_mit": scenes.load_cmu,
    "negatives": scenes.load_negatives,
    "bioid": portraits.load_bioid,
    "cuhk_points": portraits.load_cuhk,
    "celeba": portraits.load_celeba,
    "xm2vts": portraits.load_xm2vts,
    "ar": portraits.load_ar,
    "csv": tables.load_csv,
    "coco": exports.load_coco,
    "voc": exports.load_voc,
    "yolo": exports.load_yolo,
}
# The first pattern that some file's name fits tells the layout.
TELLTALES = {
    "wider_face_*_bbx_gt.txt": "wider",
    "list_98pt_rect_attr_*.txt": "wflw",
    "*ellipselist.txt": "fddb",
    "groundtruth*.txt": "cmu_mit",
    "trainimagelist.txt": "cuhk_points",
    "list_bbox_celeba.txt": "celeba",
    "*.eye": "bioid",
    "[mwf]-[0-9]*-[0-9]*.raw": "ar",
    "[mwf]-[0-9]*-[0-9]*.pts": "ar",
    "[0-9][0-9][0-9]_[0-9]_[0-9].p[ot]s": "xm2vts",
    "*.[ct]sv": "csv",
    "*.xml": "voc",
    "classes.txt": "yolo",
    "*.json": "coco",
    "*": "yolo",
}


def open_dataset(path: str | os.PathLike, format: str | None = None, **options: Any) -> Dataset:
    """Read a folder, or a CSV or JSON file of labels. Its files tell the format, unless that is given.

    Images are looked for beside a file of labels, or in the folder `images`. `name`, `rule` and
    `complete` replace what the loader says of the set, and other options go to the loader.
    """
    path = Path(path).expanduser().absolute()
    changes = {key: options.pop(key) for key in ("name", "rule", "complete") if key in options}
    images = options.pop("images", None)
    if path.is_file():
        options["labels"], changes["name"] = path, changes.get("name", path.stem)
        format = format or ("coco" if path.suffix.lower() == ".json" else "csv")
        path = path.parent.parent if path.parent.name.lower() == "annotations" else path.parent
    elif not path.exists():
        raise InputError(f"no folder or file at {path}")
    elif images:
        options["labels"], format = path, format or "voc"
    folder = Folder(Path(images or path).expanduser().absolute())
    if not (format or folder.files):
        raise InputError(f"{folder.root} is empty")
    format = format or _recognise(folder)
    check_choice("dataset format", format, LOADERS)
    for option in options:
        check_choice(f"option for {format}", option, [*list(inspect.signature(LOADERS[format]).parameters)[1:], "name"])
    dataset = LOADERS[format](folder, **options)
    if not dataset.samples:
        raise InputError(f"{path} holds no images that the {format} loader can use")
    name, count = Counter(sample.name for sample in dataset.samples).most_common(1)[0]
    if count > 1 and format in ("coco", "voc"):
        raise InputError(f"{path} labels {name} {count} times over; keep one")
    return replace(dataset, **changes)


def _recognise(folder: Folder) -> str:
    names = [path.name.lower() for path in folder.files]
    format = next(format for pattern, format in TELLTALES.items() if fnmatch.filter(names, pattern))
    return "ar" if format == "csv" and any(portraits.AR_STEM.match(name) for name in names) else format
