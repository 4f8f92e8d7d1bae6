"""COCO JSON, written as a stream."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from facedet_torch.archive.exporters.base import FileFormat, Record, Records
from facedet_torch.rows import LANDMARKS, Face, json_line

CATEGORY = {"id": 1, "name": "face", "supercategory": "", "keypoints": LANDMARKS, "skeleton": []}
VISIBLE = 2  # a keypoint's third number
UNLABELLED = 0, 0, 0


def write(records: Records, path: Path) -> None:
    def pages() -> Iterator[tuple[int, Record]]:
        return enumerate((record for record in records() if not record.row["error"]), 1)

    faces = ((image, face) for image, record in pages() for face in record.row["faces"])
    sections = {
        "categories": [CATEGORY],
        "images": (_image(number, record, path.parent) for number, record in pages()),
        "annotations": (_annotation(number, image, face) for number, (image, face) in enumerate(faces, 1)),
    }
    with path.open("wb") as file:
        file.write(b'{"info": {}, "licenses": []')
        for name, entries in sections.items():
            file.write(f', "{name}": [\n'.encode())
            file.writelines(b"," * bool(index) + json_line(entry) for index, entry in enumerate(entries))
            file.write(b"]")
        file.write(b"}\n")


def _image(number: int, record: Record, folder: Path) -> dict[str, Any]:
    """Its name is relative to the file's own folder, if it lies below that."""
    row, source = record.row, record.source
    name = source.relative_to(folder) if source.is_relative_to(folder) else source
    return {"id": number, "file_name": name.as_posix()} | {key: row[key] for key in ("width", "height", "page")}


def _annotation(number: int, image: int, face: Face) -> dict[str, Any]:
    left, top, right, bottom = face["box"]
    width, height = round(right - left, 2), round(bottom - top, 2)
    annotation = {
        "id": number,
        "image_id": image,
        "category_id": CATEGORY["id"],
        "bbox": [left, top, width, height],
        "area": round(width * height, 2),
        "iscrowd": 0,
        "segmentation": [],
        "score": face["score"],
    }
    if face["landmarks"]:
        triples = [UNLABELLED if None in point else (*point, VISIBLE) for point in face["landmarks"]]
        annotation["keypoints"] = [value for triple in triples for value in triple]
        annotation["num_keypoints"] = len(triples) - triples.count(UNLABELLED)
    return annotation


FORMAT = FileFormat("COCO JSON, which CVAT imports", write)
