"""The shipped default detector, on the inputs that trouble other detectors."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import facedet_torch as fd
from facedet_torch.images import to_pillow
from facedet_torch.ops.boxes import holds, iou

HEAD = torch.tensor([180.0, 60, 270, 176])  # in the astronaut's picture
EYES = torch.tensor([[204.0, 101], [247, 104]])

pytestmark = pytest.mark.trained_fcn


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
    faces = detector(frame, threshold=0.3 if width < 20 else None).to("cpu")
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
        assert holds(detector(image).boxes.cpu(), torch.tensor([224.0, 124])).sum() == 1, name
