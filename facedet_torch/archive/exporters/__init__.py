"""The outputs beside the rows. Each key is an option of `facedet detect` and `facedet export`."""

from facedet_torch.archive.exporters import coco, crops, csv, drawn, label_studio, sheet, voc
from facedet_torch.archive.exporters.base import FileFormat, FolderFormat

FORMATS: dict[str, FileFormat | FolderFormat] = {
    "csv": csv.FORMAT,
    "coco": coco.FORMAT,
    "label-studio": label_studio.FORMAT,
    "voc": voc.FORMAT,
    "drawn": drawn.FORMAT,
    "crops": crops.FORMAT,
    "sheet": sheet.FORMAT,
}
