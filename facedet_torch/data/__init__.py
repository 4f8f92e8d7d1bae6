"""One loader for each layout of a dataset, behind `open_dataset`."""

import fnmatch
import inspect
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from facedet_torch.data.folder import Folder
from facedet_torch.data.formats import coco, csv, label_studio, lines, voc, yolo
from facedet_torch.data.public import ar, bioid, celeba, cmu_mit, cuhk_points, fddb, negatives, wflw, wider, xm2vts
from facedet_torch.edited import holds_rows
from facedet_torch.errors import InputError, check_choice
from facedet_torch.structures import Dataset


class Layout(NamedTuple):
    load: Callable[..., Dataset]  # from a `Folder`, and options by name
    telltales: tuple[str, ...] = ()  # patterns of file names, in lower case
    confirm: Callable[[Folder], bool] = lambda _: True  # where a name is not enough


# A folder has the first layout with a telltale that some file's name fits.
LAYOUTS = {
    "wider": Layout(wider.load, ("wider_face_*_bbx_gt.txt",)),
    "wflw": Layout(wflw.load, ("list_98pt_rect_attr_*.txt",)),
    "fddb": Layout(fddb.load, ("*ellipselist.txt",)),
    "cmu_mit": Layout(cmu_mit.load, ("groundtruth*.txt",)),
    "cuhk_points": Layout(cuhk_points.load, ("trainimagelist.txt",)),
    "celeba": Layout(celeba.load, ("list_bbox_celeba.txt",)),
    "bioid": Layout(bioid.load, ("*.eye",)),
    "ar": Layout(ar.load, ("[mwf]-[0-9]*-[0-9]*.raw", "[mwf]-[0-9]*-[0-9]*.pts")),
    "xm2vts": Layout(xm2vts.load, ("[0-9][0-9][0-9]_[0-9]_[0-9].p[ot]s",)),
    "csv": Layout(csv.load, ("*.csv", "*.tsv")),
    "voc": Layout(voc.load, ("*.xml",), voc.is_in),
    "yolo": Layout(yolo.load, ("classes.txt",)),
    "label_studio": Layout(label_studio.load, ("*.json",), label_studio.is_in),
    "coco": Layout(coco.load, ("*.json",)),
    "rows": Layout(lines.load),
    "negatives": Layout(negatives.load),
}
FALLBACK = "yolo"  # whose files need no telling name


def open_dataset(path: str | os.PathLike, format: str | None = None, **options: Any) -> Dataset:
    """Read a labelled set.

    Args:
        path: A folder, or a CSV, JSON or JSON Lines file of labels. Images are looked for below it, or beside the file.
        format: A key of LAYOUTS. By default the files tell it.
        options: `images` is the images' folder, if it lies elsewhere. `name`, `rule` and `complete` replace what the
            loader says of the set. Any other goes to the loader.
    """
    path = Path(path).expanduser().absolute()
    changes = {key: options.pop(key) for key in ("name", "rule", "complete") if key in options}
    images = options.pop("images", None)
    if path.is_file():
        options["labels"] = path
        changes.setdefault("name", path.stem)
        format = format or _format_of_file(path)
        path = path.parent.parent if path.parent.name.lower() == "annotations" else path.parent
    elif not path.exists():
        raise InputError(f"no folder or file at {path}")
    elif images:
        options["labels"] = path
        format = format or ("voc" if voc.is_in(Folder(path)) else "yolo")
    folder = Folder(Path(images or path).expanduser().absolute())
    format = format or _recognise(folder)
    check_choice("dataset format", format, LAYOUTS)
    load = LAYOUTS[format].load
    for option in options:
        check_choice(f"option for {format}", option, [*list(inspect.signature(load).parameters)[1:], "name"])
    dataset = load(folder, **options)
    if not dataset.samples:
        raise InputError(f"{path} holds no images that the {format} loader can use")
    return replace(dataset, **changes)


def _format_of_file(path: Path) -> str:
    if holds_rows(path):
        return "rows"
    if path.suffix.lower() == ".json":
        return "label_studio" if label_studio.is_export(path) else "coco"
    return "csv"


def _recognise(folder: Folder) -> str:
    if not (names := [path.name.lower() for path in folder.files]):
        raise InputError(f"{folder.root} is empty")
    for format, layout in LAYOUTS.items():
        if any(fnmatch.filter(names, telltale) for telltale in layout.telltales) and layout.confirm(folder):
            return "ar" if format == "csv" and any(map(ar.STEM.match, names)) else format
    return FALLBACK
