"""The shipped window classifiers, through the public interface."""

import json
import math
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from safetensors.torch import save_file

import facedet_torch as fd
from facedet_torch import classifiers
from facedet_torch.boxes import contains, iou
from facedet_torch.detectors import shipped
from facedet_torch.detectors.store import save
from facedet_torch.tensorfiles import read_tensors
from facedet_torch.windows import pyramid
from facedet_torch.windows.preprocessing import PREPROCESSINGS

NOSE = torch.tensor([224.0, 124])


def test_the_released_classifiers_ship():
    released = "adaboost cnn correlation euclidean gabor gradient mlp pca perceptron snow svm"
    assert set(released.split()) <= shipped().keys() & classifiers.names()


@pytest.mark.parametrize("name", sorted(shipped().keys() & classifiers.names()))
def test_each_that_ships_is_trained_and_both_back_ends_agree(name, grey, device):
    fused, plain = (fd.load(name, device, backend=backend) for backend in ("auto", "torch"))
    assert "cuhk_points" in fused.training_data and math.isfinite(fused.threshold)
    maps, expected = fused.score_maps(grey, min_size=66), plain.score_maps(grey, min_size=66)
    assert [tuple(level.shape) for level in maps] == [(32, 38), (24, 28), (16, 20), (10, 14), (5, 8), (1, 4)]
    scores = torch.cat([level.flatten() for level in expected])
    scale = float(scores[scores > plain.classifier.floor].abs().max())  # not by the marker of a rejected window
    torch.testing.assert_close(maps, expected, rtol=0, atol=(1e-3 if name == "gradient" else 1e-4) * scale)
    assert fused.score_maps(grey[:19]) == [] and len(fused(grey[:, :19], threshold=-math.inf)) == 0
    assert len(fused(torch.full((1, 90, 90), 140, dtype=torch.uint8))) == 0


@pytest.mark.parametrize("name", ["snow", "svm", "adaboost", "mlp", "cnn"])
def test_the_learners_find_the_astronaut(name, astronaut):
    faces = fd.load(name, "cpu")(astronaut, min_size=60)
    assert contains(faces.boxes[0], NOSE) and faces.landmarks is None


@pytest.mark.parametrize("preprocessing", PREPROCESSINGS)
def test_any_preprocessing_has_its_own_threshold(preprocessing, astronaut):
    detector = fd.load("correlation", "cpu", preprocessing=preprocessing)
    assert len(set(detector.thresholds.values())) == 4 and detector.threshold == detector.thresholds[preprocessing]
    assert 0 < detector.threshold < 1 and len(detector(astronaut, min_size=60)) < 10


def test_euclidean_scores_are_minus_squared_distances(grey):
    detector = fd.load("euclidean", "cpu", preprocessing="none")
    windows = grey.double().unfold(0, 20, 1).unfold(1, 20, 1)
    expected = -(windows - detector.classifier.template).square().sum((2, 3))
    torch.testing.assert_close(detector.score_maps(grey)[0].double(), expected, rtol=1e-5, atol=0)


def test_suppression_and_limits(grey):
    detector = fd.load("pca", "cpu")
    faces = detector(grey, threshold=-math.inf, min_size=30, max_size=50)
    assert faces.scores.diff().max() <= 0 and iou(faces.boxes[:, None], faces.boxes).triu(1).max() <= 0.3 + 1e-6
    assert sorted(set((faces.boxes[:, 2] - faces.boxes[:, 0]).round().tolist())) == [30, 36, 43]
    assert torch.equal(detector(grey, -math.inf, 30, 50, max_faces=7).boxes, faces.boxes[:7])


@pytest.mark.parametrize("name", ["snow", "gabor", "adaboost"])
def test_tiles_give_the_whole_result(name, grey, monkeypatch):
    detector = fd.load(name, "cpu")
    maps, faces = detector.score_maps(grey, 60), detector(grey, -math.inf, 60)
    monkeypatch.setattr(pyramid, "SHEET_PIXELS", (detector.classifier.size * 2) ** 2)
    torch.testing.assert_close(detector.score_maps(grey, 60), maps, rtol=0, atol=2e-3)
    assert torch.equal(detector(grey, -math.inf, 60).boxes[:3], faces.boxes[:3])


def best_box(name, image):
    return fd.load(name, "cpu")(image, -math.inf, 60).boxes[0].tolist()


@pytest.mark.parametrize("name", ["snow", "fcn"])
def test_threads_forks_and_pickles(name, astronaut, random_fcn):
    name = random_fcn if name == "fcn" else name
    threads, detector = torch.get_num_threads(), pickle.loads(pickle.dumps(fd.load(name, "cpu")))
    expected = best_box(name, astronaut)
    with ThreadPoolExecutor(3) as pool:
        results = pool.map(lambda image: detector(image, -math.inf, 60), [astronaut] * 6)
        assert all(found.boxes[0].tolist() == expected for found in results)
    if "fork" in multiprocessing.get_all_start_methods():
        loader = torch.utils.data.DataLoader(
            [astronaut],
            collate_fn=lambda batch: detector(batch, -math.inf, 60)[0].boxes[0].tolist(),
            num_workers=1,
            timeout=120,
            multiprocessing_context="fork",
        )
        assert list(loader) == [expected]
    assert torch.get_num_threads() == threads


def test_importing_is_light():
    heavy = "hydra", "matplotlib", "kornia", "numba", "triton", "sklearn", "torchvision"
    code = "import sys, facedet_torch, torch\nfacedet_torch.load\n"
    code += f"print([m for m in {heavy} if m in sys.modules], torch.cuda.is_initialized())"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[] False\n"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "os.system"}, "unknown model 'os.system'"),
        ({"format": "2"}, "upgrade"),
        ({"format": ""}, "not one of facedet_torch"),
        ({"arguments": json.dumps({"levels": 3})}, "size mismatch"),
        ({"threshold": "nan"}, "threshold"),
    ],
)
def test_a_broken_model_file_is_named(tmp_path, change, message):
    save(fd.load("snow", "cpu"), path := tmp_path / "m.safetensors")
    tensors, metadata = read_tensors(path)
    save_file(tensors, path, metadata | change)
    with pytest.raises(fd.InputError, match=message):
        fd.load(path)


@pytest.mark.parametrize(("name", "part"), [("adaboost", "rectangles"), ("adaboost", "votes"), ("svm", "vectors")])
def test_weights_that_do_not_fit_together_are_refused(tmp_path, name, part):
    tensors, metadata = read_tensors(shipped()[name])
    broken = tensors[part] + 30 if part == "rectangles" else torch.cat([tensors[part]] * 2)
    save_file(tensors | {part: broken}, tmp_path / "m.safetensors", metadata)
    with pytest.raises(fd.InputError, match="broken model file"):
        fd.load(tmp_path / "m.safetensors")


def test_a_pickle_is_not_opened(tmp_path):
    torch.save({"a": torch.ones(1)}, tmp_path / "m.pt")
    with pytest.raises(fd.InputError, match="not a whole safetensors file"):
        fd.load(tmp_path / "m.pt")


def test_unknown_names_list_the_known_ones():
    with pytest.raises(fd.InputError, match="unknown model 'snwo'; choose from .*snow"):
        fd.load("snwo")
    with pytest.raises(fd.InputError, match="needs a CUDA GPU"):
        fd.load("snow", device=f"cuda:{torch.cuda.device_count()}")
