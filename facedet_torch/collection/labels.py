"""The rows as CSV, COCO and Pascal VOC, which `open_dataset` and labelling tools read."""

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from facedet_torch.collection.inputs import Input
from facedet_torch.collection.journal import Journal
from facedet_torch.records import Row, json_line, write_csv

POINTS = ("left_eye", "right_eye", "nose", "left_mouth", "right_mouth")


def export_csv(journal: Journal, path: Path) -> None:
    """A row for each face, and one with no box for an image without any."""

    def lines() -> Iterator[list[Any]]:
        for row in itertools.chain.from_iterable(rows for _, rows in journal.files()):
            for face in row["faces"] or [{"box": [None] * 4, "score": None, "landmarks": None}]:
                points = itertools.chain(*face["landmarks"] or [[None] * 10])
                yield [
                    row["path"],
                    row["page"],
                    row["width"],
                    row["height"],
                    *face["box"],
                    face["score"],
                    *points,
                    row["error"],
                ]

    points = [f"{point}_{axis}" for point in POINTS for axis in "xy"]
    write_csv(
        path,
        ["image", "page", "image_width", "image_height", "x1", "y1", "x2", "y2", "score", *points, "error"],
        lines(),
    )


def export_coco(journal: Journal, path: Path) -> None:
    """Written as a stream. Names are relative to the file's own folder, where the images lie below it."""
    base = Path(os.path.realpath(path.parent))

    def pages() -> Iterator[tuple[int, tuple[Input, Row]]]:
        return enumerate(((item, row) for item, rows in journal.files() for row in rows if not row["error"]), 1)

    def images() -> Iterator[dict]:
        for number, (item, row) in pages():
            source = Path(item.absolute)
            name = (source.relative_to(base) if source.is_relative_to(base) else source).as_posix()
            yield {"id": number, "file_name": name, "width": row["width"], "height": row["height"], "page": row["page"]}

    def annotations() -> Iterator[dict]:
        faces = ((image, face) for image, (_, row) in pages() for face in row["faces"])
        for number, (image, face) in enumerate(faces, 1):
            left, top, right, bottom = face["box"]
            width, height = round(right - left, 2), round(bottom - top, 2)
            points = [value for point in face["landmarks"] or () for value in (*point, 2)]
            yield (
                {"id": number, "image_id": image, "category_id": 1, "bbox": [left, top, width, height]}
                | {"area": round(width * height, 2), "iscrowd": 0, "segmentation": [], "score": face["score"]}
                | ({"keypoints": points, "num_keypoints": len(POINTS)} if points else {})
            )

    category = {"id": 1, "name": "face", "supercategory": "", "keypoints": POINTS, "skeleton": []}
    with path.open("wb") as file:
        file.write(b'{"info": {}, "licenses": []')
        for name, entries in (("categories", [category]), ("images", images()), ("annotations", annotations())):
            file.write(f', "{name}": [\n'.encode())
            file.writelines(b"," * bool(index) + json_line(entry) for index, entry in enumerate(entries))
            file.write(b"]")
        file.write(b"}\n")


def export_voc(item: Input, row: Row, path: Path) -> None:
    def add(parent: ElementTree.Element, **children: Any) -> None:
        for tag, value in children.items():
            child = ElementTree.SubElement(parent, tag)
            if isinstance(value, dict):
                add(child, **value)
            else:  # XML has no way to hold most control characters
                child.text = re.sub("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", str(value))

    root, source = ElementTree.Element("annotation"), Path(item.absolute)
    add(root, folder=source.parent.name, filename=source.name, path=source, page=row["page"])
    add(root, size={"width": row["width"], "height": row["height"], "depth": 3})
    for face in row["faces"]:
        left, top, right, bottom = map(round, face["box"])
        box = {"xmin": left, "ymin": top, "xmax": max(right, left + 1), "ymax": max(bottom, top + 1)}
        add(root, object={"name": "face", "truncated": 0, "difficult": 0, "score": face["score"], "bndbox": box})
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(path, "utf-8", xml_declaration=True)
