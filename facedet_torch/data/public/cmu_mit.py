"""CMU/MIT: six points a face."""

from collections import defaultdict
from pathlib import Path

from facedet_torch.data.annotations import make_sample, read_lines, table
from facedet_torch.data.folder import Folder
from facedet_torch.images import SUFFIXES
from facedet_torch.structures import Dataset

MOUTH_CENTRE = 4
FIVE_POINTS = [0, 1, 2, 3, 5]


def load(folder: Folder) -> Dataset:
    """An image that the lists do not name, in a folder with some that they do, shows no face."""
    lists = [path for path in folder.ending([".txt"]) if path.name.lower().startswith("groundtruth")]
    lines = [line for path in lists for line in read_lines(path)]
    images = folder.images({line.fields[0]: line for line in lines})
    faces: dict[Path, list[list[float]]] = defaultdict(list)
    for line in lines:
        faces[images[line.fields[0]]].append(line.numbers(12, 1))
    labelled = {path.parent for path in faces}
    samples = []
    for image in folder.ending(SUFFIXES):
        if image.parent in labelled:
            points = table(faces.get(image, []), 6, 2)
            name = folder.name_of(image)
            samples.append(make_sample(name, image, points=points[:, FIVE_POINTS], mouth=points[:, MOUTH_CENTRE]))
    return Dataset("cmu_mit", samples, "cmu")
