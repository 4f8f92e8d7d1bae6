"""A training run's resume state, which is refused when the settings have changed."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from facedet_torch.errors import InputError
from facedet_torch.settings import merged
from facedet_torch.tensorfiles import read_tensors, write_tensors


class Saved(NamedTuple):
    tensors: dict[str, Tensor]
    progress: dict[str, Any]


@dataclass(frozen=True)
class Checkpoint:
    path: Path | None = None  # None keeps nothing
    settings: dict[str, Any] = field(default_factory=dict)
    defaults: dict[str, Any] = field(default_factory=dict)  # for settings that a file is too old to name

    def save(self, tensors: dict[str, Tensor], progress: dict[str, Any]) -> None:
        if self.path:
            write_tensors(self.path, tensors, {"settings": json.dumps(self.settings), "progress": json.dumps(progress)})

    def load(self) -> Saved | None:
        if not self.path or not self.path.exists():
            return None
        tensors, metadata = read_tensors(self.path)
        if not self._has_our_settings(metadata):
            raise InputError(f"{self.path} is an unfinished run with other settings; repeat those, or delete it")
        return Saved(tensors, json.loads(metadata["progress"]))

    def can_resume_from(self, path: Path) -> bool:
        try:
            return self._has_our_settings(read_tensors(path)[1])
        except InputError:
            return False

    def remove(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)

    def _has_our_settings(self, metadata: dict[str, str]) -> bool:
        if "settings" not in metadata:
            return False
        theirs = json.loads(metadata["settings"])
        ours = json.loads(json.dumps(self.settings))
        return merged(self.defaults, theirs) == merged(self.defaults, ours)
