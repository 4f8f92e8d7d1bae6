"""The exported graph against the detector itself. One export serves each test, since it takes half a minute."""

import numpy as np
import pytest
import torch
from PIL import Image

import facedet_torch as fd
from facedet_torch.boxes import iou

SIZES = [(1, 1), (16, 16), (33, 47), (401, 95), (512, 512), (1703, 1301), (2600, 2900)]


@pytest.fixture(scope="module")
def detector():
    """With the most output maps, and a threshold of its own, as a fine-tuned one has."""
    detector = fd.load("fcn-large", "cpu")
    detector.threshold = 0.2
    return detector


@pytest.fixture(scope="module")
def pictures(astronaut_path):
    head = Image.open(astronaut_path).crop((130, 20, 320, 230))
    return [np.array(head.resize(size)) for size in SIZES] + [np.tile(np.array(head.resize((29, 33))), (9, 11, 1))]


def assert_same(found, expected):
    assert len(found) == len(expected)
    if len(found):
        found = found[iou(expected.boxes[:, None], found.boxes).argmax(1)]
    torch.testing.assert_close(vars(found), vars(expected), rtol=1e-4, atol=0.02)


def test_onnx_runtime_finds_the_same_faces_at_any_size(detector, pictures, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    fd.export_onnx(detector, path := tmp_path / "model.onnx")
    assert [own.name for own in tmp_path.iterdir()] == [path.name] and b"facedet_torch/" not in path.read_bytes()
    session = runtime.InferenceSession(path)
    for picture in pictures:
        columns = session.run(["boxes", "scores", "landmarks"], {"image": picture})
        assert_same(fd.Detections(*map(torch.from_numpy, columns)), detector(picture))
    assert len(columns[0]) >= 99 and (np.diff(columns[1]) <= 0).all()


def test_torch_export_with_dynamic_sides(pictures):
    detector, side = fd.load(device="cpu"), torch.export.Dim.DYNAMIC
    example = torch.zeros(3, 480, 640, dtype=torch.uint8)
    module = torch.export.export(detector, (example,), dynamic_shapes=[{1: side, 2: side}]).module()
    counts = set()
    for picture in pictures:
        image = torch.from_numpy(picture).permute(2, 0, 1)
        assert_same(found := module(image), detector(image))
        counts.add(len(found))
    assert counts >= {0, 1, 99}


def test_a_window_classifier_is_refused(tmp_path):
    with pytest.raises(fd.InputError, match="only fcn"):
        fd.export_onnx(fd.load("pca"), tmp_path / "model.onnx")
