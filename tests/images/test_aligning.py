import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

import facedet_torch as fd
from facedet_torch.images import aligning

ARCFACE = np.array([[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]])


def faces_at(*placed):
    """Each from a scale, an angle anticlockwise and a shift, with a little noise on its points."""
    random, points = np.random.default_rng(0), []
    for scale, degrees, shift in placed:
        cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        points.append((ARCFACE - 56 + random.normal(0, 1, (5, 2))) @ [[cosine, -sine], [sine, cosine]] * scale + shift)
    landmarks = torch.tensor(np.array(points), dtype=torch.float32)
    return fd.Detections(torch.cat([landmarks.amin(1), landmarks.amax(1)], 1), torch.ones(len(placed)), landmarks)


def independent_crop(image, points, size):
    """By a general least-squares solver and SciPy's warp, with pixels' centres at whole numbers."""
    rows = [row for x, y in points - 0.5 for row in ([x, -y, 1, 0], [y, x, 0, 1])]
    a, b, across, down = np.linalg.lstsq(np.array(rows), ((ARCFACE + 0.5) * size / 112 - 0.5).ravel())[0]
    to_image = np.linalg.inv([[a, b, down], [-b, a, across], [0, 0, 1]])  # in rows and columns
    return np.stack(
        [ndimage.affine_transform(own, to_image, 0, (size, size), order=1, mode="grid-constant") for own in image]
    )


@pytest.mark.parametrize("size", [112, 150])
def test_it_agrees_with_an_independent_warp(astronaut, device, size):
    faces = faces_at((1, 0, (220, 120)), (0.3, 170, (100, 300)), (1.4, -40, (500, 10)), (1, 0, (-900, 50)))
    crops = fd.align(astronaut, faces.to(device), size)
    assert crops.shape == (4, 3, size, size) and crops.dtype == torch.uint8 and crops.device == device
    for crop, points in zip(crops.cpu().numpy(), faces.landmarks.double().numpy(), strict=True):
        assert np.abs(crop - independent_crop(astronaut.double().numpy(), points, size)).max() < 0.6


@pytest.mark.parametrize("layout", ["interleaved", "planar", "grey", "two by two"])
def test_the_kernel_mirrors_plain_torch(astronaut, layout):
    forms = {"interleaved": astronaut, "planar": astronaut.contiguous(), "grey": astronaut[1:2]}
    image = forms.get(layout, astronaut[:, :2, :2])
    faces = faces_at((0.05, 5, (1, 1)), (0.2, 80, (511, 511)), (0.9, 30, (200, 100)), (3, -100, (300, 300)))
    expected = aligning.warp(image, aligning._similarities(faces, 37, max(image.shape[1:])), 37)
    assert expected.any() and (fd.align(image, faces, 37).int() - expected).abs().max() <= 1


def test_a_large_face_keeps_its_edges_and_does_not_alias():
    y, x = np.indices((1400, 1400))
    image = np.where(x < 700, (x + y) % 2 * 200, 250).astype(np.uint8)  # a finest chequer beside plain white
    faces = fd.Detections(torch.zeros(1, 4), torch.ones(1), torch.tensor((ARCFACE + 0.5) * 10 + 140).float()[None])
    crop = fd.align(image, faces)[0, 0]
    assert (crop[:, :56] == 100).all() and (crop[:, 56:] == 250).all()


def test_a_face_without_landmarks_is_framed_by_its_box(astronaut):
    found = fd.load(device="cpu")(astronaut)
    (face,) = found.to_dicts()
    eyes_only = face | {"landmarks": face["landmarks"][:2] + [[None, None]] * 3}
    crops = fd.align(astronaut, fd.Detections.from_dicts([face, face | {"landmarks": None}, eyes_only]), 224)
    assert torch.equal(
        crops[1], fd.align(astronaut, fd.Detections(found.boxes.round(decimals=2), found.scores), 224)[0]
    )
    for again, tolerance in zip(fd.load(device="cpu")(crops), (6, 24, 14), strict=True):
        assert np.abs(again.landmarks[0].numpy() - 2 * ARCFACE).mean(0).max() < tolerance
    assert fd.align(astronaut, found[:0]).shape == (0, 3, 112, 112)
    for wrong, size, message in (
        ([found], 112, "one image"),
        (found, 0, "size"),
        (found._map(torch.zeros_like), 112, "area"),
    ):
        with pytest.raises(fd.InputError, match=message):
            fd.align(astronaut, wrong, size)


def test_roll_is_anticlockwise():
    angles = [0, 30, -75, 90, 170]
    assert faces_at(*((2, angle, 0) for angle in angles)).roll.tolist() == pytest.approx(angles, abs=3)
    tilted = Image.open(fd.detectors.WEIGHTS.parent / "data/demo_set/astronaut.jpg").rotate(25, center=(224, 124))
    assert float(fd.load(device="cpu")(tilted).roll[0]) == pytest.approx(25 - 3, abs=6)


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_drawing_marks_a_copy(mode):
    image = np.array(Image.new(mode, (200, 150)))
    faces = fd.Detections.from_dicts(
        [{"box": [20, 30, 120, 140], "score": 1, "landmarks": [[70, 80]] + [[None, None]] * 4}]
    )
    drawn = fd.draw(image, faces.numpy())
    assert drawn.mode == "RGB" and drawn.getbbox() == (20, 30, 121, 141) and not image.any()
    assert [drawn.getpixel(point) for point in ((20, 90), (70, 80), (50, 50))] == [
        (18, 226, 123),
        (255, 214, 10),
        (0, 0, 0),
    ]
