"""What a type checker tells a user of the package."""

import re

import pytest

PROGRAM = """
from typing import assert_type

import facedet_torch as fd
from torch import Tensor

detector = fd.load()
image = fd.read_image("a.jpg")
assert_type(detector(image), fd.Detections)
assert_type(detector("a.jpg", threshold=0.3).boxes, Tensor)
assert_type(detector([image, image]), list[fd.Detections])
assert_type(detector([image, "a.jpg"], min_size=24), list[fd.Detections])
assert_type(fd.load("euclidean").score_maps(image, min_size=60), list[Tensor])
"""


def test_calls_have_their_types(tmp_path, request, monkeypatch):
    api = pytest.importorskip("mypy.api")
    monkeypatch.chdir(request.config.rootpath)
    (tmp_path / "user.py").write_text(PROGRAM)
    report, _, status = api.run([str(tmp_path / "user.py")])
    assert status == 0 and re.match("Success", report), report
