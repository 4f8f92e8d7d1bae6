"""The shipped default detector, on the inputs that trouble other detectors."""

import math

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import facedet_torch as fd
from facedet_torch.detectors import fcn
from facedet_torch.images import to_pillow
from facedet_torch.ops.boxes import holds, iou

HEAD = torch.tensor([180.0, 60, 270, 176])  # in the astronaut's picture
EYES = torch.tensor([[204.0, 101], [247, 104]])


@pytest.fixture
def detector(device):
    return fd.load(device=device)


def assert_same(first, second, pixels=0.01):
    torch.testing.assert_close(first.boxes.cpu(), second.boxes.cpu(), rtol=0, atol=pixels)
    torch.testing.assert_close(first.landmarks.cpu(), second.landmarks.cpu(), rtol=0, atol=pixels)
    torch.testing.assert_close(first.scores.cpu(), second.scores.cpu(), rtol=0, atol=pixels / 50)


def test_the_astronaut(detector, astronaut):
    faces = detector(astronaut)
    assert faces.boxes.device == detector.device and faces.boxes.dtype == torch.float32
    faces = faces.to("cpu")
    assert len(faces) == 1 and iou(faces.boxes[0], HEAD) > 0.75
    assert faces.landmarks.shape == (1, 5, 2) and (faces.landmarks[0, :2] - EYES).abs().max() < 5


def test_back_ends_and_devices_agree(detector, astronaut, device):
    expected = fd.load(device="cpu", backend="torch")(astronaut)
    assert_same(detector(astronaut), expected, 0.01 if device.type == "cpu" else 0.25)
    assert_same(fd.load(device=device, backend="torch")(astronaut), expected)


def test_folding_keeps_what_the_network_computes(astronaut):
    from facedet_torch.ops.network import predict

    network = fd.load(device="cpu").network
    torch.testing.assert_close(predict(network.folded(), astronaut[None]), network(astronaut[None]), rtol=0, atol=1e-3)


def test_a_result_does_not_depend_on_its_batch(detector, astronaut):
    tiny, empty = torch.zeros(3, 1, 7, dtype=torch.uint8), torch.zeros(3, 0, 0, dtype=torch.uint8)
    images = [astronaut, tiny, astronaut[:1, :301, :333], astronaut.flip(2), empty]
    together = detector(images)
    assert [len(faces) for faces in together] == [1, 0, 1, 1, 0] and together[1].landmarks.shape == (0, 5, 2)
    for image, faces in zip(images, together, strict=True):
        assert_same(faces, detector(image))
    assert_same(detector(torch.stack([astronaut.flip(2), astronaut]) / 255)[1], together[0])
    assert detector([]) == []


def test_tiles_give_the_whole_result(detector, astronaut, monkeypatch):
    image = astronaut.repeat(1, 3, 3)[:, 50:, :1501]
    whole = detector(image, threshold=0.1)
    monkeypatch.setattr(fcn, "TILE_PIXELS", 900**2)
    tiled = detector(image, threshold=0.1)
    order = [(faces.boxes[:, 0].round() * 1e4 + faces.boxes[:, 1]).argsort() for faces in (whole, tiled)]
    assert len(whole) >= 9
    assert_same(whole[order[0]], tiled[order[1]])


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


def test_sizes_and_thresholds_filter(detector, astronaut):
    assert [
        len(detector(astronaut, **sizes)) for sizes in ({"min_size": 100}, {"min_size": 160}, {"max_size": 60})
    ] == [1, 0, 0]
    assert (
        len(detector(astronaut, threshold=-math.inf, max_faces=50)) == 50 and len(detector(astronaut, threshold=1)) == 0
    )
    with pytest.raises(fd.InputError, match="max_size"):
        detector(astronaut, min_size=50, max_size=20)


def test_changed_weights_take_effect(detector, astronaut):
    assert len(detector(astronaut)) == 1
    detector.load_state_dict(
        {name: torch.zeros_like(t) - 9 * name.endswith("conv.bias") for name, t in detector.state_dict().items()}
    )
    assert len(detector(astronaut)) == 0


def test_loading_and_calling_in_inference_mode(astronaut, device):
    with torch.inference_mode(), torch.autocast(device.type):
        assert len(fd.load(device=device)(astronaut)) == 1


@pytest.mark.parametrize("name", ["yunet", "haar", "hog", "mtcnn"])
def test_the_peers_find_the_astronaut(name, astronaut, shared):
    pytest.importorskip(fd.detectors.PEERS[name].module)
    faces, nothing = fd.load(name, peers_root=shared / "peers")([astronaut, torch.zeros(3, 40, 40)])
    assert iou(faces.boxes[0], HEAD) > 0.5 and len(nothing) == 0
