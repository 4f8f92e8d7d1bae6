"""`score_maps` beside the obvious way to scan in torch."""

import pytest
import torch
import torch.nn.functional as F

import facedet_torch as fd
from facedet_torch.detectors import shipped
from facedet_torch.images import as_pixels, to_grey
from facedet_torch.settings import FCN_NAMES
from facedet_torch.windows.pyramid import pyramid_levels

SIZES = [(160, 120), (640, 480), (2000, 1500)]
OWN_FEATURES = ["adaboost", "cnn", "gabor", "svm"]  # these equalise no window, so `plain_scan` is no rival of theirs
EQUALISING = [name for name in shipped() if name not in (*FCN_NAMES, *OWN_FEATURES)]


def plain_scan(level, template):
    """Plane, equalisation and distance by matmul, scatter_add_, cumsum and gather, on tiles that fit the cache."""
    u = torch.arange(-19.0, 20, 2, device=level.device)
    basis = torch.stack(
        [u.repeat(20) / 53200**0.5, u.repeat_interleave(20) / 53200**0.5, torch.full_like(u, 0.05).repeat(20)]
    )
    windows = level.unfold(0, 20, 1).unfold(1, 20, 1)
    tile = 2**18 if level.is_cuda else 1200
    scores = []
    for rows in windows.split(max(1, tile // windows.shape[1])):
        x = rows.reshape(-1, 400)
        x = torch.addmm(x, x @ basis.T, basis, alpha=-1).add_(128.5).clamp_(0, 255).long()
        counts = level.new_zeros(len(x), 256).scatter_add_(1, x, level.new_ones(1).expand_as(x))
        table = counts.cumsum(1).mul_(255 / 400).add_(0.5).floor_()
        scores.append(table.gather(1, x).sub_(template).square_().sum(1))
    return torch.cat(scores)


@pytest.fixture(params=SIZES, ids=lambda size: f"{size[0]}x{size[1]}")
def image(request, photo, device):
    return to_grey(as_pixels(photo(*request.param))).to(device)


def window_count(image, min_size):
    return sum(level.rows * level.columns for level in pyramid_levels(*image.shape, min_size))


def group(image, preprocessing):
    return f"scan {image.shape[1]}×{image.shape[0]}, {preprocessing}"


def rounds(image):
    return 2 if image.numel() > 1e6 and not image.is_cuda else None


def test_baseline(timed, image):
    template = torch.rand(400, device=image.device) * 255
    pyramid = pyramid_levels(*image.shape, 20)
    if image.numel() > 1e6 and not image.is_cuda:
        pyramid = pyramid[4:]  # its rate does not depend on the level, and all of them would take minutes
    shapes = [(level.rows + 19, level.columns + 19) for level in pyramid]

    def work():
        for shape in shapes:
            plain_scan(F.interpolate(image[None, None].float(), shape, mode="area")[0, 0].round(), template)

    count = sum(level.rows * level.columns for level in pyramid)
    timed(work, group(image, "both"), "tiled plain torch", count, "windows", rival=True, rounds=rounds(image))


@pytest.mark.parametrize("name", EQUALISING)
def test_equalising_model(timed, image, device, name):
    if name == "mlp" and rounds(image):
        pytest.skip("slow, at the rate that it has on the smaller image")
    detector = fd.load(name, device)
    count = window_count(image, detector.classifier.size)
    timed(lambda: detector.score_maps(image), group(image, "both"), name, count, "windows", rounds=rounds(image))


@pytest.mark.parametrize("backend", ["fused", "torch"])
@pytest.mark.parametrize("name", OWN_FEATURES)
@pytest.mark.parametrize("image", SIZES[:2], indirect=True, ids=["160x120", "640x480"])
def test_model_with_its_own_features(timed, image, device, name, backend):
    detector = fd.load(name, device, backend=backend)
    count = window_count(image, detector.classifier.size)
    timed(lambda: detector.score_maps(image), group(image, name), backend, count, "windows", rival=backend == "torch")


@pytest.mark.parametrize("backend", ["fused", "torch"])
@pytest.mark.parametrize("preprocessing", ["none", "plane", "equalize", "both"])
@pytest.mark.parametrize("image", [(640, 480)], indirect=True, ids=["640x480"])
def test_preprocessing(timed, image, device, preprocessing, backend):
    detector = fd.load("correlation", device, preprocessing=preprocessing, backend=backend)
    label = f"correlation, {backend}"
    timed(lambda: detector.score_maps(image), group(image, preprocessing), label, window_count(image, 20), "windows")


@pytest.mark.parametrize("image", [(640, 480)], indirect=True, ids=["640x480"])
def test_match_template(timed, image):
    """OpenCV is given the levels ready made, while `score_maps` builds its own."""
    cv2 = pytest.importorskip("cv2")
    grey, template = image.cpu().numpy(), fd.load("correlation", "cpu").classifier.template.byte().numpy()
    shapes = [(level.columns + 19, level.rows + 19) for level in pyramid_levels(*grey.shape, 20)]
    pyramid = [cv2.resize(grey, shape, interpolation=cv2.INTER_AREA) for shape in shapes]

    def work():
        return [cv2.matchTemplate(level, template, cv2.TM_CCOEFF_NORMED) for level in pyramid]

    timed(work, group(image, "none"), "cv2.matchTemplate", window_count(image, 20), "windows", rival=True)


@pytest.mark.parametrize("image", [(640, 480)], indirect=True, ids=["640x480"])
def test_bare_convolution(timed, image):
    """One 20 × 20 filter over levels that are ready made. A correlation also needs each window's mean and spread."""
    shapes = [(level.rows + 19, level.columns + 19) for level in pyramid_levels(*image.shape, 20)]
    pyramid = [F.interpolate(image[None, None].float(), shape, mode="area") for shape in shapes]
    template = torch.rand(1, 1, 20, 20, device=image.device)

    def work():
        return [F.conv2d(level, template) for level in pyramid]

    timed(work, group(image, "none"), "a bare conv2d", window_count(image, 20), "windows")
