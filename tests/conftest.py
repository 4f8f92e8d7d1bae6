import math
import os
import signal
import sys
from pathlib import Path

import pretend_gpu
import pytest
import torch
from forms import save_forms
from hypothesis import settings
from jobs import InlinePool
from PIL import Image

import facedet_torch as fd
from facedet_torch.__main__ import main
from facedet_torch.detectors.store import save
from facedet_torch.fcn.detector import FCN
from facedet_torch.fcn.network import Network
from facedet_torch.images import to_grey

PACKAGE = Path(fd.__file__).parent
PORTRAIT = 100, 10, 400, 260
SHARED = Path(__file__).parents[2] / "shared"
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
PRETEND = os.environ.get("PRETEND_GPU")  # a device's name: the CUDA tests then run on a pretend one


def pytest_configure():
    if PRETEND:
        pretend_gpu.install(INTERPRETED)
    settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=30)
    settings.load_profile("seeded")
    # A shell starts background jobs with SIGINT ignored, and the tests of Ctrl-C need it.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("pretend") and not PRETEND:
        pytest.skip("runs on the pretend GPU")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return torch.device("cpu" if request.param == "cpu" else PRETEND or "cuda:0")


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the research datasets in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def astronaut_path():
    return PACKAGE / "data" / "demo_set" / "astronaut.jpg"


@pytest.fixture(scope="session")
def astronaut(astronaut_path):
    return fd.read_image(astronaut_path)


@pytest.fixture(scope="session")
def grey(astronaut):
    """The astronaut's head, at odd sizes, with a blank, a saturated and a two-tone patch."""
    image = to_grey(astronaut)[30:201, 130:319].clone()
    image[:62, :64], image[-62:, :64] = 77, 255
    image[-62:, -62:] = (torch.arange(62) > 30) * 255
    return image


@pytest.fixture
def portrait(astronaut_path):
    return Image.open(astronaut_path).crop(PORTRAIT)


@pytest.fixture(scope="session")
def saved_forms(astronaut_path, tmp_path_factory):
    return save_forms(Image.open(astronaut_path).crop(PORTRAIT), tmp_path_factory.mktemp("forms"))


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs `facedet …` in this process, in a scratch folder, and gives its status, output and errors."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["facedet", *map(str, arguments)])
        threads = torch.get_num_threads()
        try:
            main()
            status = 0
        except SystemExit as stop:
            status = stop.code
        torch.set_num_threads(threads)
        return status, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("facedet_torch.detect.LocalPool", InlinePool)
    return run


@pytest.fixture(scope="session")
def random_fcn(astronaut, tmp_path_factory):
    """The file of an untrained fcn that finds some dozen faces in a photo: enough to test all but its accuracy."""
    torch.manual_seed(0)
    network = Network([16, 32, 64, 64], [1, 3, 3, 4], [2, 1])
    with torch.no_grad():
        for _ in range(100):  # settles the norms
            network(astronaut[None, :, ::4, ::4])
        for unit in network.units[-3:]:
            unit.conv.bias.zero_()
    detector = FCN(network.eval())
    detector.threshold = float(detector(astronaut, -math.inf).scores[30:32].mean())
    save(detector, path := tmp_path_factory.mktemp("model") / "random.safetensors")
    return path
