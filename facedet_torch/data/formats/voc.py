"""Pascal VOC: an XML file for each image."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from facedet_torch.data import labels as common
from facedet_torch.data.folder import Folder
from facedet_torch.data.labels import Label, LabelledImage
from facedet_torch.errors import InputError
from facedet_torch.files import read_text
from facedet_torch.structures import Dataset


def load(folder: Folder, labels: Path | None = None, classes: Sequence[str] = ()) -> Dataset:
    home = Folder(labels) if labels else folder
    trees = {path: _parse(path) for path in home.ending([".xml"])}
    trees = {path: tree for path, tree in trees.items() if tree.tag.lower() == "annotation"}  # not metadata
    used = [_text(item, "name") for tree in trees.values() for item in tree.findall("object")]
    wanted = common.face_classes(used, classes, home.root)
    images = []
    for path, tree in trees.items():
        name = _image_name(folder, tree, Path(home.name_of(path)), path.parent in home.with_images)
        faces = [_label(item, path) for item in tree.findall("object") if _text(item, "name") in wanted]
        page = int(number) if (number := _text(tree, "page")).isdecimal() else 0
        size = common.declared_size(_text(tree, "size/width"), _text(tree, "size/height"))
        images.append(LabelledImage(path, name, faces, page, size))
    return Dataset(folder.root.name, common.to_samples(folder, images))


def is_in(folder: Folder) -> bool:
    """Other XML files are sidecars."""
    return any("<annotation" in read_text(path).lower() for path in folder.ending([".xml"]))


def _parse(path: Path) -> Element:
    try:
        return ElementTree.fromstring(read_text(path).lstrip())
    except (ElementTree.ParseError, ValueError) as error:
        raise InputError(f"{path} is not XML: {error}") from error


def _text(element: Element, tag: str) -> str:
    return element.findtext(tag, "").strip()


def _image_name(folder: Folder, tree: Element, place: Path, lies_among_images: bool) -> str:
    """The first that leads to an image, of the names that a file and its own place suggest. Tools leave stale ones."""
    file = _text(tree, "filename") or place.stem
    beside = [(place.parent / name).as_posix() for name in (file, place.stem)]
    stated = [_text(tree, "path"), f"{_text(tree, 'folder') or '.'}/{file}"]
    if lies_among_images:
        names = [*beside, stated[0]] if Path(file).stem == place.stem else [stated[0], *beside]
    else:
        names = [stated[0], beside[0], stated[1], file, beside[1], place.stem]
    # A path that leads out of the set is the last resort: the set may be a copy.
    names.sort(key=lambda name: Path(name).is_absolute() and not Path(name).is_relative_to(folder.root))
    for name in filter(None, names):
        with suppress(InputError):  # a later one may be less ambiguous
            if found := folder.find_images([name]):
                return str(found[name]) if lies_among_images else name
    return beside[0] if lies_among_images else file


def _label(item: Element, where: Path) -> Label:
    try:
        corners = [float(_text(item, f"bndbox/{side}")) for side in ("xmin", "ymin", "xmax", "ymax")]
    except ValueError:
        raise InputError(f"{where}: a bndbox lacks a number for xmin, ymin, xmax or ymax") from None
    attributes = [(flag, _text(item, flag)) for flag in ("occluded", "truncated")]
    attributes += [(_text(attribute, "name"), _text(attribute, "value")) for attribute in item.iter("attribute")]
    difficult = _text(item, "difficult")
    ignored = difficult.lower() != "unspecified" and common.is_yes(difficult, "difficult", where)
    score = common.declared_score(_text(item, "score"))
    return Label(where, corners, None, common.attribute_tags(attributes), ignored, score=score)
