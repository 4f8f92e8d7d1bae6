"""The rows themselves, for `facedet export --out`. `detect` writes its own through the journal."""

from pathlib import Path

from facedet_torch.archive.exporters.base import FileFormat, Records
from facedet_torch.rows import json_line


def write(records: Records, path: Path) -> None:
    with path.open("wb") as file:
        file.writelines(json_line(record.row) for record in records())


FORMAT = FileFormat("a JSON line for each image", write)
