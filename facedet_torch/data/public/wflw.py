"""WFLW: 98 points and six flags a face. Not every face is labelled."""

from collections import defaultdict

from facedet_torch.data.annotations import Line, make_sample, read_lines, table
from facedet_torch.data.folder import Folder
from facedet_torch.errors import InputError, check_choice
from facedet_torch.structures import Dataset

FLAGS = ("pose", "expression", "illumination", "make-up", "occlusion", "blur")
POINTS = 98
NUMBERS = 2 * POINTS + 4 + len(FLAGS)  # in a line, before the image's name
FIVE_POINTS = [96, 97, 54, 76, 82]
OUTER_EYE_CORNERS = 60, 72


def load(folder: Folder, split: str = "test") -> Dataset:
    check_choice("split", split, ["train", "test"])
    by_image: dict[str, list[Line]] = defaultdict(list)
    for line in read_lines(folder.require(f"list_98pt_rect_attr_{split}.txt")):
        if len(line.fields) != NUMBERS + 1:
            raise InputError(f"{line}: expected {NUMBERS} numbers and an image, found {len(line.fields)} fields")
        by_image[line.fields[-1]].append(line)
    images = folder.images({name: lines[0] for name, lines in by_image.items()})
    samples = []
    for name, lines in by_image.items():
        points, boxes, flags = table([line.numbers(NUMBERS) for line in lines], NUMBERS).split(
            [2 * POINTS, 4, len(FLAGS)], 1
        )
        points = points.reshape(-1, POINTS, 2)
        tags = dict(zip(FLAGS, flags.T > 0, strict=True))
        eye_span = (points[:, OUTER_EYE_CORNERS[0]] - points[:, OUTER_EYE_CORNERS[1]]).norm(dim=1)
        samples.append(make_sample(name, images[name], boxes, points[:, FIVE_POINTS], tags, eye_span=eye_span))
    caveat = "WFLW's images are WIDER's, so a model trained on WIDER may have seen some of them."
    return Dataset("wflw", samples, complete=False, caveat=caveat)
