"""CUHK face points: portraits with five landmarks. Other faces in them are unlabelled."""

from facedet_torch.data.annotations import make_sample, read_lines, table
from facedet_torch.data.folder import Folder
from facedet_torch.structures import Dataset


def load(folder: Folder) -> Dataset:
    lines = list(read_lines(folder.require("trainImageList.txt")))
    images = folder.images({line.fields[0]: line for line in lines})
    samples = []
    for line in lines:
        left, right, top, bottom, *points = line.numbers(14, 1)
        image = images[line.fields[0]]
        box = table([left, top, right, bottom], 4)
        samples.append(make_sample(folder.name_of(image), image, box, table(points, 5, 2)))
    return Dataset("cuhk_points", samples, "centre", complete=False)
