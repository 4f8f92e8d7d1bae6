"""Every Triton kernel builds for Ampere and Hopper, which needs no GPU."""

import pytest

triton = pytest.importorskip("triton")

from triton.backends.compiler import GPUTarget  # noqa: E402
from triton.compiler import ASTSource  # noqa: E402

from facedet_torch.kernels import cuda, network_cuda  # noqa: E402

SCAN = {"canvas": "*u8", "corners": "*i32", "weights": "*fp32", "out": "*fp32"}
BOTH = {"plane": True, "equalize": True, "group": 8, "size": 20, "lanes": 512, "columns": 2}
LAYER = {"weight": "*fp16", "bias": "*fp32", "out": "*fp16", "channels": 48, "lanes": 64, "block": 128}
CASES = {
    "project": (cuda.scan_kernel, SCAN | BOTH | {"mode": "project"}, 1),
    "lookup": (cuda.scan_kernel, SCAN | BOTH | {"mode": "lookup"}, 1),
    "levels": (cuda.scan_kernel, SCAN | BOTH | {"mode": "levels", "out": "*u8", "size": 60, "lanes": 4096}, 4),
    "resample": (
        cuda.resample_kernel,
        {"image": "*u8", "table": "*i64", "spans": "*i64", "canvas": "*u8", "subpixels": 256},
        4,
    ),
    "direction": (
        cuda.direction_kernel,
        {"windows": "*u8", "corners": "*i32", "strokes": "*fp32", "out": "*fp32", "contrast": "fp32"}
        | {"size": 60, "blocks": 5, "lanes": 128},
        1,
    ),
    "cascade": (
        cuda.cascade_kernel,
        dict.fromkeys(["sums", "corners", "learners", "listed", "listed_count", "survivors", "survivor_count"], "*i32")
        | dict.fromkeys(["inverses", "scales", "votes", "floors", "scores"], "*fp32")
        | {"bins": 32, "rejected": -1000.0},
        4,
    ),
    "stem": (network_cuda.stem_kernel, LAYER | {"pixels": "*u8", "patch": 4, "grey": 128, "contrast": 64}, 4),
    "layer": (
        network_cuda.layer_kernel,
        LAYER
        | {
            "source": "*fp16",
            "coarser": "*fp16",
            "inputs": 48,
            "depth": 16,
            "side": 3,
            "step": 1,
            "merges": True,
            "relu": True,
        },
        4,
    ),
}


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("name", CASES)
def test_compiles(name, capability):
    kernel, given, warps = CASES[name]
    constants = {p.name: given[p.name] for p in kernel.params if p.is_constexpr}
    signature = {p.name: "constexpr" if p.is_constexpr else given.get(p.name, "i32") for p in kernel.params}
    built = triton.compile(
        ASTSource(kernel, signature, constants), GPUTarget("cuda", capability, 32), {"num_warps": warps}
    )
    assert f".target sm_{capability}" in built.asm["ptx"] and built.asm["cubin"]
