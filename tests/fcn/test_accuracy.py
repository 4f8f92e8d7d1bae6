"""The shipped default detector, on the inputs that trouble other detectors."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import facedet_torch as fd
from facedet_torch.boxes import contains, iou
from facedet_torch.images import to_pillow

RESULTS = Path(__file__).parents[2] / "docs" / "results.md"
HEAD = torch.tensor([180.0, 60, 270, 176])  # in the astronaut's picture
EYES = torch.tensor([[204.0, 101], [247, 104]])


@pytest.fixture
def detector(device):
    return fd.load(device=device)


def test_the_astronaut(detector, astronaut):
    faces = detector(astronaut)
    assert faces.boxes.device == detector.device and faces.boxes.dtype == torch.float32
    faces = faces.to("cpu")
    assert len(faces) == 1 and iou(faces.boxes[0], HEAD) > 0.75
    assert faces.landmarks.shape == (1, 5, 2) and (faces.landmarks[0, :2] - EYES).abs().max() < 5


@pytest.mark.parametrize("width", [12, 30, 150, 210, 260, 700, 1500])
def test_faces_of_every_size_are_found_once(detector, astronaut, width):
    scale = width / 90
    face = to_pillow(astronaut[:, :260, 100:360]).resize((round(260 * scale),) * 2)
    frame = Image.new("RGB", (face.width + 900, face.height + 500), "grey")
    frame.paste(face, (450, 300))
    faces = detector(frame).to("cpu")
    assert (
        len(faces) == 1
        and iou(faces.boxes[0], (HEAD - torch.tensor([100, 0] * 2)) * scale + torch.tensor([450, 300] * 2)) > 0.55
    )


@pytest.mark.parametrize("side", [48, 112, 380, 900])
def test_a_face_larger_than_the_frame(detector, astronaut, side):
    faces = detector(to_pillow(astronaut[:, 82:164, 184:266]).resize((side, side)))
    assert len(faces) == 1 and faces.boxes.min() >= 0 and faces.boxes.max() <= side
    assert (faces.boxes[0, 2:] - faces.boxes[0, :2]).min() > 0.7 * side


def awkward_looks(picture):
    levels = np.array(picture.convert("L"), float)
    y, x = np.indices(levels.shape)
    masked, shaded = picture.copy(), picture.copy()
    ImageDraw.Draw(masked).rounded_rectangle((184, 120, 266, 178), 20, "#9cd")
    for left in (186, 229):
        ImageDraw.Draw(shaded).rounded_rectangle((left, 90, left + 37, 117), 9, "#111")
    arrays = {"grey": levels, "sepia": levels[..., None] * [1, 0.85, 0.65], "dim": np.array(picture) * 0.12}
    arrays["halftone"] = 255 * (levels > 128 + 60 * (np.cos(x + y) + np.cos(x - y)))
    tilted = {
        f"tilted {angle}": picture.rotate(angle, Image.Resampling.BILINEAR, center=(224, 124)) for angle in (-30, 30)
    }
    return {"masked": masked, "sunglasses": shaded} | tilted | {name: a.astype(np.uint8) for name, a in arrays.items()}


def test_awkward_looks(detector, astronaut):
    for name, image in awkward_looks(to_pillow(astronaut)).items():
        assert contains(detector(image).boxes.cpu(), torch.tensor([224.0, 124])).sum() == 1, name


def test_every_saved_form_gives_the_same_face(detector, saved_forms, portrait):
    (expected,) = detector(portrait).boxes
    for path, (_, page) in saved_forms.items():
        (box,) = detector(fd.read_image(path, page)).boxes
        assert iou(box, expected) > 0.85, path.name


def test_a_poster_is_tiled_and_each_face_found_once(command, astronaut):
    """The two smaller faces lie on the seams, which halve the poster each way."""
    head, poster = to_pillow(astronaut[:, 20:230, 130:320]), Image.new("L", (11_000, 11_000), 240)
    expected = []
    for width, corner in ((5000, (-2000, -1500)), (400, (9000, 5100)), (60, (5440, 10_000))):
        poster.paste(head.convert("L").resize((round(190 * width / 90), round(210 * width / 90))), corner)
        expected.append((HEAD - torch.tensor([130, 20] * 2)) * width / 90 + torch.tensor(corner * 2))
    poster.save("poster.tif")
    assert command("detect", "poster.tif", "--out", "faces.jsonl")[0] == 0
    found = torch.tensor([face["box"] for face in json.loads(Path("faces.jsonl").read_text())["faces"]])
    assert len(found) == 3 and iou(found[:, None], torch.stack(expected)).amax(0).min() > 0.6


@pytest.mark.parametrize("degrees", [0, 45, 90, 135, 180, -135, -90, -45])
def test_the_large_model_knows_which_way_is_up(astronaut, degrees):
    (roll,) = fd.load("fcn-large", "cpu")(to_pillow(astronaut[:, :240, 105:345]).rotate(degrees)).roll
    assert abs((roll - degrees + 180) % 360 - 180) < 15


@pytest.mark.parametrize(
    ("name", "count"), [("dotted_cloth", 1), ("one_lying", 3), ("upside_down", 1), ("motion_blur", 1)]
)
def test_the_large_model_on_reported_pictures(shared, name, count):
    assert len(fd.load("fcn-large", "cpu")(shared / "cases" / "pictures" / f"{name}.png")) == count


@pytest.mark.parametrize(("model", "column"), [("fcn", 0), ("fcn-large", 1)])
def test_the_published_accuracy(command, shared, model, column):
    """Holds the weights, the kernels and the scoring together to the figures in the docs."""
    sets = "experiment=unconstrained", f"data_root={shared}/data", "datasets=[wider]"
    assert command("evaluate", *sets, f"models=[{model}]", "device=cpu", "hydra.run.dir=run")[0] == 0
    with Path("run/results.csv").open() as file:
        measured = {row["subset"]: float(row["value"]) for row in csv.DictReader(file) if row["metric"] == "ap"}
    published = re.findall(r"WIDER, AP (\w+) \| (.*)", RESULTS.read_text("utf-8"))
    assert len(published) == 3
    for subset, values in published:
        assert measured[subset] == pytest.approx(float(values.split("|")[column]), abs=0.002)
