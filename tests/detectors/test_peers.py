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
