"""What Label Studio and CVAT do with our files, by their own libraries. It runs in a Python that has those."""

import json
import shutil
import sys
from pathlib import Path


def label_studio(interface, tasks, exported, folder):
    from label_studio_sdk.converter import Converter
    from label_studio_sdk.label_interface import LabelInterface

    config = Path(interface).read_text()
    checker = LabelInterface(config)
    for task in json.loads(Path(tasks).read_text("utf-8")):
        assert all(map(checker.validate_prediction, task["predictions"])), task
    Converter(config, project_dir=None, download_resources=False).convert_to_coco(exported, folder, is_dir=False)


def cvat(labels, folder, *uploads):
    """CVAT reads an uploaded JSON file as COCO instances, and matches each item's name with a frame's."""
    from datumaro import AnnotationType, Dataset

    (uploaded := Path(folder, "upload", "annotations")).mkdir(parents=True)
    Path(folder, "upload", "images", "default").mkdir(parents=True)
    dataset = Dataset.import_from(str(shutil.copy(labels, uploaded / "instances_default.json")), "coco_instances")
    assert sorted(item.id + item.media.ext for item in dataset) == sorted(uploads)
    assert all([shape.type for shape in item.annotations] == [AnnotationType.bbox] for item in dataset)
    Dataset.from_iterable([item.wrap(subset="default") for item in dataset], categories=dataset.categories()).export(
        folder, "coco_instances"
    )


if __name__ == "__main__":
    {"label_studio": label_studio, "cvat": cvat}[sys.argv[1]](*sys.argv[2:])
