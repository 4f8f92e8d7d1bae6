"""From a uint8 array to boxes, beside OpenCV and ONNX Runtime called directly."""

import itertools
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from limits import network_limit

import facedet_torch as fd
from facedet_torch.detectors.peers import YUNET_FILE

SIZES = [(160, 120), (320, 240), (640, 480), (1280, 720), (1920, 1080), (2000, 1500), (6000, 4000), "changing"]


@pytest.fixture(scope="module")
def yunet_file(request):
    path = Path(request.config.getoption("--peers-root"), YUNET_FILE)
    return str(path) if path.is_file() else pytest.skip(f"no {path}")


def ours(device, request):
    return fd.load(request.getfixturevalue("fcn"), device)


def opencv(_, request):
    cv2 = pytest.importorskip("cv2")
    network = cv2.FaceDetectorYN.create(request.getfixturevalue("yunet_file"), "", (320, 320), 0.6, 0.45)

    def detect(image):
        network.setInputSize(image.shape[1::-1])
        return network.detect(image)

    return detect


def onnx_runtime(_, request):
    cv2, onnx, runtime = map(pytest.importorskip, ("cv2", "onnx", "onnxruntime"))
    model, options = onnx.load(request.getfixturevalue("yunet_file")), runtime.SessionOptions()
    for axis, name in ((2, "height"), (3, "width")):  # the file fixes both at 640
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = name
    del model.graph.value_info[:]
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    session = runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    names = [f"{kind}_{stride}" for stride in (8, 16, 32) for kind in ("cls", "obj", "bbox", "kps")]

    def detect(image):
        padded = cv2.copyMakeBorder(image, 0, -image.shape[0] % 32, 0, -image.shape[1] % 32, cv2.BORDER_CONSTANT)
        outputs = session.run(names, {"input": padded.transpose(2, 0, 1)[None].astype(np.float32, order="C")})
        rows = []
        for level, stride in enumerate((8, 16, 32)):
            kind, presence, box, points = (output[0] for output in outputs[4 * level : 4 * level + 4])
            (cells,) = (kind[:, 0] * presence[:, 0] > 0.36).nonzero()
            place, sides = np.stack(np.divmod(cells, padded.shape[1] // stride)[::-1], 1), np.exp(box[cells, 2:])
            geometry = np.hstack([place + box[cells, :2] - sides / 2, sides, points[cells] + np.tile(place, 5)])
            rows.append(np.hstack([geometry * stride, np.sqrt(kind[cells] * presence[cells])]))
        faces = np.vstack(rows)
        return faces[list(cv2.dnn.NMSBoxes(faces[:, :4], faces[:, 14], 0.6, 0.45))]

    return detect


def scrfd(name, request):
    pytest.importorskip("onnxruntime")
    root = Path(request.config.getoption("--peers-root"))
    files = list(root.glob(f"scrfd_{name.removeprefix('SCRFD-').lower()}*.onnx"))
    return fd.load("scrfd", peers_root=files[0]) if files else pytest.skip(f"no {name} in {root}")


CONTENDERS = {"fcn": ours, "YuNet, OpenCV": opencv, "YuNet, ONNX Runtime": onnx_runtime}
THREE_SIZES = [(320, 240), (640, 480), (2000, 1500)]


@pytest.mark.parametrize("label", CONTENDERS)
@pytest.mark.parametrize("size", SIZES, ids=str)
def test_one_image(timed, photo, device, request, size, label):
    if label != "fcn" and device.type != "cpu":
        pytest.skip("the peers run on the CPU")
    detect = CONTENDERS[label](device, request)
    if size == "changing":
        draw = random.Random(0)
        images = itertools.cycle([photo(draw.randint(320, 1000), draw.randint(240, 750)) for _ in range(160)])
        work = lambda: [detect(next(images)) for _ in range(20)]  # noqa: E731
        timed(work, "faces, a new size each call", label, 20, "images", rival=label != "fcn", rounds=7)
    else:
        image = photo(*size)
        limit = network_limit(detect, *size, device) if label == "fcn" else None
        timed(
            lambda: detect(image), f"faces {size[0]}×{size[1]}", label, 1, "images", rival=label != "fcn", limit=limit
        )


@pytest.mark.parametrize("label", ["fcn-large", "SCRFD-500M", "SCRFD-2.5G"])
@pytest.mark.parametrize("size", THREE_SIZES, ids=str)
def test_the_large_model(timed, photo, device, request, size, label):
    if label != "fcn-large" and device.type != "cpu":
        pytest.skip("the peers run on the CPU")
    detect, image = fd.load(label, device) if label == "fcn-large" else scrfd(label, request), photo(*size)
    limit = network_limit(detect, *size, device) if label == "fcn-large" else None
    group = f"more faces {size[0]}×{size[1]}"
    timed(lambda: detect(image), group, label, 1, "images", rival=label == "SCRFD-2.5G", limit=limit)


@pytest.mark.parametrize("min_size", [None, 48, 96])
def test_min_size(timed, photo, device, fcn, min_size):
    detect, image = fd.load(fcn, device), photo(4000, 3000)
    label = f"fcn, min_size={min_size}" if min_size else "fcn, every size"
    timed(lambda: detect(image, min_size=min_size), "faces 4000×3000", label, 1, "images", rival=not min_size)


@pytest.fixture(scope="module", params=[("fcn", "SCRFD-500M"), ("fcn-large", "SCRFD-2.5G")], ids=lambda pair: pair[0])
def exported(request, device, tmp_path_factory):
    """A model's name, its rival's, and its session."""
    runtime = pytest.importorskip("onnxruntime")
    if device.type != "cpu":
        pytest.skip("ONNX Runtime runs on the CPU")
    fd.export_onnx(fd.load(request.param[0], "cpu"), path := tmp_path_factory.mktemp("onnx") / "model.onnx")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return *request.param, runtime.InferenceSession(path, options)


@pytest.mark.parametrize("is_rival", [False, True])
@pytest.mark.parametrize("size", THREE_SIZES, ids=str)
def test_onnx(timed, photo, exported, request, size, is_rival):
    name, rival, session = exported
    detect = scrfd(rival, request) if is_rival else lambda image: session.run(None, {"image": image})
    image = photo(*size)
    timed(lambda: detect(image), f"{name}.onnx {size[0]}×{size[1]}", rival if is_rival else name, 1, "images", is_rival)


@pytest.mark.parametrize("backend", ["fused", "torch"])
@pytest.mark.parametrize("count", [1, 32, 192])
def test_batch_on_the_device(timed, photo, device, fcn, count, backend):
    if count > 32 and device.type == "cpu":
        pytest.skip("a CPU gains nothing from a batch")
    detector = fd.load(fcn, device, backend=backend)
    batch = torch.from_numpy(photo(640, 480)).permute(2, 0, 1).repeat(count, 1, 1, 1).to(device)
    timed(
        lambda: detector(batch),
        f"faces 640×480, batch of {count}",
        f"fcn, {backend}",
        count,
        "images",
        rival=backend == "torch",
        limit=count * network_limit(detector, 640, 480, device),
    )


def test_mixed_sizes(timed, photo, device, fcn):
    detector, images = fd.load(fcn, device), [photo(400 + 31 * n, 700 - 23 * n) for n in range(16)]
    timed(lambda: detector(images), "faces, 16 of mixed sizes", "fcn", 16, "images")


def test_adaboost(timed, photo, device):
    detector, image = fd.load("adaboost", device), photo(640, 480)
    timed(lambda: detector(image, min_size=24), "cascade 640×480", "adaboost", 1, "images")


def test_haar(timed, photo):
    cv2 = pytest.importorskip("cv2")
    if not hasattr(cv2, "CascadeClassifier"):
        pytest.skip("needs opencv-contrib")
    cascade, image = (
        cv2.CascadeClassifier(cv2.data.haarcascades + "haarcascade_frontalface_default.xml"),
        photo(640, 480),
    )
    timed(
        lambda: cascade.detectMultiScale(image, 1.1, 3, minSize=(24, 24)),
        "cascade 640×480",
        "Haar, OpenCV",
        1,
        "images",
        rival=True,
    )
