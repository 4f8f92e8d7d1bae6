import pickle

import pytest
import torch

import facedet_torch as fd
from facedet_torch.boxes import iou
from facedet_torch.detectors import PEERS


@pytest.mark.parametrize("name", PEERS)
def test_each_finds_the_astronaut(name, astronaut, shared):
    pytest.importorskip(PEERS[name].module)
    detector = pickle.loads(pickle.dumps(fd.load(name, peers_root=shared / "peers")))
    faces, nothing = detector([astronaut, torch.zeros(3, 40, 40)])
    assert iou(faces.boxes[0], torch.tensor([180, 60, 270, 176])) > 0.5 and len(nothing) == 0


def test_scrfd_comes_from_the_users_file(shared, astronaut, tmp_path):
    pytest.importorskip("onnxruntime")
    faces = fd.load(shared / "peers" / "scrfd_500m_kps.onnx")(astronaut[:, :301, :333])
    assert len(faces) == 1 and (faces.landmarks[0, :2] - torch.tensor([[204, 101], [247, 104]])).abs().max() < 5
    with pytest.raises(fd.InputError, match="peers_root"):
        fd.load("scrfd", peers_root=tmp_path)
    with pytest.raises(fd.InputError, match="not SCRFD's"):
        fd.load(shared / "peers" / "face_detection_yunet_2023mar.onnx")
