"""BioID: one face an image, with its eyes."""

from facedet_torch.data.annotations import make_sample
from facedet_torch.data.folder import Folder
from facedet_torch.data.public.eyes import read_eyes
from facedet_torch.structures import Dataset


def load(folder: Folder) -> Dataset:
    labels = {folder.name_of(path.with_suffix("")): path for path in folder.ending([".eye"])}
    images = folder.images(labels)
    samples = [
        make_sample(folder.name_of(images[name]), images[name], points=read_eyes(path)) for name, path in labels.items()
    ]
    return Dataset("bioid", samples, "centre")
