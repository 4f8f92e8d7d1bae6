"""`pytest benchmarks`: each group holds our code and its rivals, timed in one run. `--device` chooses where."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from table import fastest_rivals, markdown, rows_of

import facedet_torch as fd
from facedet_torch.devices import choose_device, describe

ASTRONAUT = Path(fd.__file__).parent / "data" / "demo_set" / "astronaut.jpg"
SHARED = Path(__file__).parents[2] / "shared"


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="cpu, cuda or mps")
    parser.addoption("--fcn", default="fcn", help="the file of an fcn to time in place of the shipped one")
    parser.addoption("--peers-root", default=str(SHARED / "peers"), help="the folder with YuNet's and SCRFD's files")


@pytest.fixture(scope="session")
def device(request):
    return choose_device(request.config.getoption("--device"))


@pytest.fixture(scope="session")
def fcn(request):
    name = request.config.getoption("--fcn")
    return name if name == "fcn" else Path(name).absolute()


@pytest.fixture(scope="session")
def photo():
    """RGB arrays of any size, tiled from one photograph so that detail and faces grow with the area."""
    tile = np.array(Image.open(ASTRONAUT))
    return lambda width, height: np.tile(tile, (height // 512 + 1, width // 512 + 1, 1))[:height, :width].copy()


@pytest.fixture
def timed(benchmark, device):
    """Time `work`, which handles `amount` of some `unit`. A row with `rival=True` is what its group must beat."""

    def run(work, group, label, amount, unit, rival=False, rounds=None, warm=True, limit=None):
        def whole():
            work()
            if device.type != "cpu":
                torch.accelerator.synchronize()

        benchmark.group = group
        benchmark.extra_info.update(label=label, amount=amount, unit=unit, rival=rival, device=describe(device))
        benchmark.extra_info["limit"] = limit
        if rounds:
            benchmark.pedantic(whole, rounds=rounds, warmup_rounds=int(warm))
        else:
            whole()
            benchmark(whole)

    return run


def pytest_terminal_summary(terminalreporter, config):
    rows = rows_of(row.as_dict(include_data=False) for row in config._benchmarksession.benchmarks if row.stats.data)
    terminalreporter.line(markdown(rows, fastest_rivals(rows)))
