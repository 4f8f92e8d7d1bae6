"""`align` and `draw`, beside loops over OpenCV."""

import numpy as np
import pytest

import facedet_torch as fd
from facedet_torch.images.aligning import TEMPLATE

CROP = 112


@pytest.fixture(scope="module", params=[1, 100])
def scene(request, photo, device):
    """A picture with so many faces, of about 100 px, and those faces."""
    side = 512 * round(request.param**0.5)
    image = photo(side, side)
    return image, fd.load(device=device)(image, max_faces=request.param)


@pytest.fixture
def cv2():
    return pytest.importorskip("cv2")


def group(job, faces):
    return f"{job} {len(faces)} face{'s' * (len(faces) > 1)}"


def test_align(timed, scene):
    timed(lambda: fd.align(*scene), group("align", scene[1]), "fd.align", len(scene[1]), "faces")


def test_warp_affine(timed, scene, cv2):
    """It is given the matrices ready made, while `align` fits its own."""
    image, faces = scene
    template = np.stack([TEMPLATE.real, TEMPLATE.imag], 1) * CROP
    matrices = [cv2.estimateAffinePartial2D(points, template)[0] for points in faces.numpy().landmarks]

    def work():
        return [cv2.warpAffine(image, matrix, (CROP, CROP)) for matrix in matrices]

    timed(work, group("align", faces), "cv2.warpAffine", len(faces), "faces", rival=True)


def test_draw(timed, scene):
    timed(lambda: fd.draw(*scene), group("draw", scene[1]), "fd.draw", 1, "images")


def test_rectangles(timed, scene, cv2):
    image, faces = scene[0], scene[1].numpy()

    def work():
        copy = image.copy()
        for box, points in zip(faces.boxes.astype(int).tolist(), faces.landmarks.astype(int).tolist(), strict=True):
            cv2.rectangle(copy, box[:2], box[2:], (0, 255, 0), 2)
            for point in points:
                cv2.circle(copy, point, 2, (255, 255, 0), -1)

    timed(work, group("draw", faces), "cv2.rectangle", 1, "images", rival=True)
