"""A folder of images that show no face."""

from facedet_torch.data.annotations import make_sample
from facedet_torch.data.folder import Folder
from facedet_torch.images import SUFFIXES
from facedet_torch.structures import Dataset


def load(folder: Folder) -> Dataset:
    return Dataset("face-free scenes", [make_sample(folder.name_of(path), path) for path in folder.ending(SUFFIXES)])
