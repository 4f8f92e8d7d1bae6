"""What an engineer tries without reading the docs."""

import base64
import io
import subprocess
import sys
import threading
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils.data import default_collate
from torchvision import tv_tensors
from torchvision.transforms import v2

import facedet_torch as fd
from facedet_torch.devices import full_precision


@pytest.fixture(scope="module")
def detector():
    return fd.load(device="cpu")


@pytest.fixture(scope="module")
def faces(detector, astronaut):
    return detector(astronaut.repeat(1, 1, 3))


def test_bytes_and_binary_files_are_images(saved_forms):
    for path, (_, page) in saved_forms.items():
        with path.open("rb") as file:
            file.read(5)
            for given in (path.read_bytes(), file):
                assert torch.equal(fd.read_image(given, page), fd.read_image(path, page)), path.name
            assert not file.closed


def test_uploads_are_detected(detector, astronaut_path):
    data = astronaut_path.read_bytes()
    found = detector([data, io.BytesIO(data), bytearray(data), memoryview(data)])
    assert [own.to_dicts() for own in found] == [detector(astronaut_path).to_dicts()] * 4 and len(detector(data)) == 1
    with astronaut_path.open() as text, pytest.raises(fd.InputError, match='"rb"'):
        detector(text)


def test_no_message_quotes_its_input_at_length(detector, astronaut_path):
    data = astronaut_path.read_bytes()
    text = base64.b64encode(data).decode()
    attempts = [
        lambda given=given: detector(given) for given in (data[100:], data[:9000], text, text.encode(), [{1: data}])
    ]
    attempts += [lambda key=key: detector(data, **{key: text}) for key in ("threshold", "min_size", "max_faces")]
    attempts += [lambda: fd.load(text[:3000]), lambda: fd.load(backend=data), lambda: fd.load(device=text)]
    for attempt in attempts:
        with pytest.raises(fd.InputError) as error:
            attempt()
        assert len(str(error.value)) <= 1001 and len(repr(error.value)) < 1200


def test_bicubic_overshoot_is_clipped_and_other_ranges_are_refused(detector, astronaut):
    resized = F.interpolate((astronaut[None] / 200).clamp(max=1), scale_factor=0.7, mode="bicubic")
    assert resized.min() < -0.05 and resized.max() > 1.05
    assert detector(resized)[0].to_dicts() == detector(resized.clamp(0, 1))[0].to_dicts() != []
    for wrong in (astronaut.float(), astronaut / 127.5 - 1, astronaut * torch.nan):
        with pytest.raises(fd.InputError, match="from 0 to 1"):
            detector(wrong)


def test_numpy_numbers_are_numbers(detector, faces, astronaut):
    assert faces[np.int64(1)].to_dicts() == faces[torch.tensor(1)].to_dicts() == faces.to_dicts()[1:2]
    assert faces[np.arange(3)[::-1]].to_dicts() == faces[::-1].to_dicts() == faces.to_dicts()[::-1]
    found = detector(astronaut, np.float32(0.5), np.int32(20), np.int64(300), np.int64(1))
    assert fd.align(astronaut, found, np.int64(32)).shape == (1, 3, 32, 32)


@pytest.mark.parametrize("name", ["fcn", "adaboost"])
@pytest.mark.parametrize("backend", ["fused", "torch"])
def test_columns_can_be_viewed(name, backend, astronaut):
    found = fd.load(name, "cpu", backend=backend)(astronaut[:, :260].repeat(1, 1, 3), min_size=60)
    for part in (found, found[::2]):
        assert len(part) > 1 and all(own.view(-1).numel() for own in vars(part).values() if own is not None)


def test_columns_as_arrays(faces):
    arrays = faces.numpy()
    assert all(isinstance(own, np.ndarray) for own in (*vars(arrays).values(), arrays.roll)) and len(arrays) == 3
    assert arrays[arrays.scores > 0].to_dicts() == arrays.cpu().to_dicts() == faces.to_dicts()


def test_collating(faces, astronaut):
    images, found = default_collate([(astronaut, faces), (astronaut, faces[:1])])
    assert images.shape == (2, 3, 512, 512) and list(map(len, found)) == [3, 1]


def test_saving_and_loading_in_a_new_process(faces, tmp_path):
    torch.save({"faces": faces}, tmp_path / "faces.pt")
    program = "import facedet_torch, torch; print(torch.load('faces.pt')['faces'].to_dicts())"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == f"{faces.to_dicts()}\n"


def test_torchvisions_transforms(detector, astronaut):
    image = tv_tensors.Image(astronaut)
    found = detector(image)
    _, target = v2.Resize(256)(image, found.to_torchvision(image.shape[1:]))
    assert type(found.boxes) is torch.Tensor and isinstance(target["landmarks"], tv_tensors.KeyPoints)
    torch.testing.assert_close([target["boxes"].data, target["landmarks"].data], [found.boxes / 2, found.landmarks / 2])


def test_the_version(command):
    assert command("--version")[:2] == (0, f"facedet {fd.__version__}\n")


@pytest.mark.parametrize("convert", [torch.clone, torch.Tensor.numpy])
def test_dicts_may_hold_arrays(faces, convert):
    columns = zip(faces.boxes, faces.scores.tolist(), faces.landmarks, strict=True)
    given = [{"box": convert(box), "score": score, "landmarks": convert(points)} for box, score, points in columns]
    assert fd.Detections.from_dicts(given).to_dicts() == faces.to_dicts()


def test_a_tensor_indexes_one_face_in_numpy(faces):
    assert faces[:1].numpy()[faces[:1].scores > 0].boxes.shape == (1, 4)


@pytest.mark.parametrize("name", ["a" * 9000, "a+/" * 9000], ids=["a name", "a path"])
def test_a_long_model_name_is_not_quoted_whole(name):
    with pytest.raises(fd.InputError) as raised:
        fd.load(name)
    assert len(str(raised.value)) < 1100


@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_autocast_moves_no_box(backend, astronaut):
    detector, image = fd.load(device="cpu", backend=backend), astronaut[:, :256].repeat(1, 1, 3)
    with torch.autocast("cpu"):
        found = detector(image)
    assert len(found) == 3 and found.to_dicts() == detector(image).to_dicts()


def test_full_precision_lasts_until_the_last_thread_leaves(request):
    kinds = torch.backends.cudnn.conv, torch.backends.cuda.matmul
    for kind in kinds:
        request.addfinalizer(partial(setattr, kind, "fp32_precision", kind.fp32_precision))
        kind.fp32_precision = "tf32"
    entered, may_leave = threading.Event(), threading.Event()

    def other():
        with full_precision(torch.device("cuda")):
            entered.set()
            may_leave.wait()

    (thread := threading.Thread(target=other)).start()
    entered.wait()
    with full_precision(torch.device("cuda")):
        may_leave.set()
        thread.join()
        assert [kind.fp32_precision for kind in kinds] == ["ieee"] * 2
    assert [kind.fp32_precision for kind in kinds] == ["tf32"] * 2
