"""Every Triton kernel builds for four generations of cards, with the arguments of its real launches, and no GPU."""

import inspect
import re
import subprocess
from types import SimpleNamespace

import pytest
import torch

import facedet_torch as fd
from facedet_torch.fcn.network import Network
from facedet_torch.settings import FCN_NAMES, model_defaults
from facedet_torch.windows import pyramid

triton = pytest.importorskip("triton")

from triton.backends.compiler import GPUTarget  # noqa: E402
from triton.compiler import CompiledKernel  # noqa: E402
from triton.runtime import JITFunction, driver  # noqa: E402

from facedet_torch.fcn import cuda as fcn  # noqa: E402
from facedet_torch.jit import probe  # noqa: E402
from facedet_torch.windows import cuda as windows  # noqa: E402

SHARED_BYTES = {80: 163 * 1024, 86: 99 * 1024, 90: 227 * 1024, 120: 99 * 1024}  # the most that a block may have
MATRIX_PRODUCTS = {"stem_kernel", "layer_kernel", "square_kernel"}


def launch_everything(grey):
    corners, gradient = torch.arange(5, dtype=torch.int32), fd.load("gradient", "cpu").classifier
    (sheet,) = pyramid.sheets(pyramid.pyramid_levels(*grey.shape, 60), 20, 0, grey.device)
    windows.resample(grey, *sheet.sampling, torch.zeros(sheet.shape, dtype=torch.uint8))
    windows.project(grey, corners, 20, True, True, torch.ones(2, 20, 20))
    windows.lookup(grey, corners[:1], 20, False, True, torch.ones(400, 16))
    large = windows.preprocess(grey, corners, 60, True, True)
    windows.direction_distance(large, gradient.cells, gradient.strokes, 3, 32.0)
    windows.cascade(grey, corners, 24, fd.load("adaboost", "cpu").classifier.model)
    for model in map(model_defaults, FCN_NAMES):
        fcn.predict(fcn.prepare(Network(model["widths"], model["depths"], model["heads"]).folded()), grey[None, None])
    fcn.shortlist(torch.zeros(1, 9, 16), 0.5, 4)
    fcn.downsample(grey[None, None], 2.5)
    probe.agrees_with_torch(grey.device)


def spilled_bytes(kernel, folder):
    """A thread's stack, which holds nothing else."""
    (path := folder / "kernel.cubin").write_bytes(kernel.asm["cubin"])
    usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", path], text=True)
    return int(re.search(r"STACK:(\d+)", usage)[1])


def pretend_driver(capability, monkeypatch):
    absent_gpu = SimpleNamespace(
        get_current_device=lambda: f"sm_{capability}",
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    monkeypatch.setattr(driver, "_active", absent_gpu)


def test_direct_launches_are_those_that_triton_would_make(monkeypatch):
    """A plan keeps the machine code of its first image, so no other size or layout may need other code."""
    launches = []

    def run(kernel):
        def launch(*given):
            launches.append(
                (kernel.hash, *(own.shape if torch.is_tensor(own) else own for own in given[:3] + given[9:]))
            )

        return launch

    pretend_driver(90, monkeypatch)
    monkeypatch.setattr(CompiledKernel, "_init_handles", lambda _: None)
    monkeypatch.setattr(CompiledKernel, "run", property(run))
    layers = fd.load("fcn", "cpu").network.folded()
    used = fcn.prepare(layers)
    fcn.predict(used, torch.zeros(1, 3, 64, 64, dtype=torch.uint8))
    assert all(step.launch.compiled is not None for step in used.steps)
    for shape in (1, 1, 1, 2), (3, 3, 37, 122):
        pixels = torch.zeros(shape, dtype=torch.uint8)[..., 1:]
        launches.clear()
        fcn.predict(used, pixels)
        fcn.predict(fcn.prepare(layers), pixels)
        assert launches[: len(layers)] == launches[len(layers) :] != []


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("capability", SHARED_BYTES)
def test_compiles(capability, grey, monkeypatch, tmp_path):
    built, run = set(), JITFunction.run
    pretend_driver(capability, monkeypatch)
    monkeypatch.setattr(
        JITFunction, "run", lambda *given, **options: built.add(run(*given, **options | {"warmup": True}))
    )
    launch_everything(grey)

    modules = filter(inspect.ismodule, [*vars(windows).values(), *vars(fcn).values(), probe])
    assert {kernel.name for kernel in built} == {
        name for own in modules for name in vars(own) if name.endswith("_kernel")
    }
    for kernel in built:
        assert f".target sm_{capability}" in kernel.asm["ptx"]
        assert bool(re.search(r"\b(wg)?mma[._]", kernel.asm["ptx"])) == (kernel.name in MATRIX_PRODUCTS), kernel.name
        assert kernel.metadata.shared <= SHARED_BYTES[capability], kernel.name
    assert not [(kernel.name, size) for kernel in built if (size := spilled_bytes(kernel, tmp_path))]
