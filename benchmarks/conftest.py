"""`pytest benchmarks`: each group holds our code and its rivals, timed in one run. `--device` chooses where."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import facedet_torch as fd
from facedet_torch.devices import choose_device, describe

ASTRONAUT = Path(fd.__file__).parent / "data" / "demo_set" / "astronaut.jpg"
SHARED = Path(__file__).parents[2] / "shared"


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="cpu, cuda or mps")
    parser.addoption("--peers-root", default=str(SHARED / "peers"), help="the folder with YuNet's file")


@pytest.fixture(scope="session")
def device(request):
    return choose_device(request.config.getoption("--device"))


@pytest.fixture(scope="session")
def photo():
    """RGB arrays of any size, tiled from one photograph so that detail and faces grow with the area."""
    tile = np.array(Image.open(ASTRONAUT))
    return lambda width, height: np.tile(tile, (height // 512 + 1, width // 512 + 1, 1))[:height, :width].copy()


@pytest.fixture
def timed(benchmark, device):
    """Time `work`, which handles `amount` of some `unit`. A row with `rival=True` is what its group must beat."""

    def run(work, group, label, amount, unit, rival=False, rounds=None):
        def whole():
            work()
            if device.type != "cpu":
                torch.accelerator.synchronize()

        benchmark.group = group
        benchmark.extra_info.update(label=label, amount=amount, unit=unit, rival=rival, device=describe(device))
        if rounds:
            benchmark.pedantic(whole, rounds=rounds, warmup_rounds=1)
        else:
            whole()
            benchmark(whole)

    return run


def pytest_terminal_summary(terminalreporter, config):
    rows = [row for row in config._benchmarksession.benchmarks if row.stats and row.stats.data]
    rates = {row: row.extra_info["amount"] / row.stats.median for row in rows}
    terminalreporter.section("medians, and the ratio to the group's fastest rival")
    for row in sorted(rows, key=lambda row: row.group):
        rivals = [rates[other] for other in rows if other.group == row.group and other.extra_info["rival"]]
        ratio = f"{rates[row] / max(rivals):6.2f}×" if rivals else ""
        info = row.extra_info
        rate = f"{rates[row]:>15,.1f} {info['unit']}/s"
        terminalreporter.line(f"{row.group:34} {info['label']:30} {row.stats.median * 1e3:9.2f} ms {rate:28} {ratio}")
