"""Pascal VOC XML."""

import re
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

from facedet_torch.archive.exporters.base import FolderFormat, Record, TextFile

NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")


def page(record: Record) -> Iterator[TextFile]:
    row, source = record.row, record.source
    if row["error"]:
        return
    root = ElementTree.Element("annotation")
    _add(root, folder=source.parent.name, filename=source.name, path=source, page=row["page"])
    _add(root, size={"width": row["width"], "height": row["height"], "depth": 3})
    for face in row["faces"]:
        left, top, right, bottom = map(round, face["box"])
        box = {"xmin": left, "ymin": top, "xmax": max(right, left + 1), "ymax": max(bottom, top + 1)}
        _add(root, object={"name": "face", "truncated": 0, "difficult": 0, "score": face["score"], "bndbox": box})
    ElementTree.indent(root)
    yield TextFile(f"{record.name}.xml", ElementTree.tostring(root, "utf-8", xml_declaration=True))


def _add(parent: ElementTree.Element, **children: Any) -> None:
    for tag, value in children.items():
        child = ElementTree.SubElement(parent, tag)
        if isinstance(value, dict):
            _add(child, **value)
        else:
            child.text = NOT_IN_XML.sub("\ufffd", str(value))


FORMAT = FolderFormat("Pascal VOC XML, a file for each image", page)
