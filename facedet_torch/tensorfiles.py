"""Tensors and text in a safetensors file: the form of model files and of checkpoints."""

import os
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialize
from torch import Tensor

from facedet_torch.errors import InputError
from facedet_torch.files import replacing

FORMAT = 1


@runtime_checkable
class Storable(Protocol):
    """A detector that has a model file. The metadata here is its own, beside what every detector has."""

    def to_file(self) -> tuple[dict[str, Tensor], dict[str, str]]: ...

    @classmethod
    def from_file(cls, tensors: dict[str, Tensor], metadata: dict[str, str]) -> Any: ...


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
    """Replace the file in one step, so that a kill or a full disk leaves the old one whole."""
    copies = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()
    }
    with replacing(path) as partial:
        partial.write_bytes(serialize(copies, metadata | {"format": str(FORMAT)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    if not os.path.isfile(path):  # noqa: PTH113  # which, unlike a Path, takes a name that is too long
        raise InputError(f"no model file at {path}")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path} is not a whole safetensors file: {error}") from error
    if not metadata.get("format", "").isdecimal():
        raise InputError(f"{path} is a safetensors file, but not one of facedet_torch")
    if int(metadata["format"]) > FORMAT:
        raise InputError(f"{path} has format {metadata['format']}, newer than {FORMAT}; upgrade facedet_torch")
    return tensors, metadata
