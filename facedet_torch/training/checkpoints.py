"""Resume state: a model-file-like store that is refused when the settings have changed."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from facedet_torch.detectors.store import read_tensors, write_tensors
from facedet_torch.errors import InputError


@dataclass(frozen=True)
class Checkpoint:
    path: Path | None = None  # None keeps nothing
    settings: Any = None

    def save(self, tensors: dict[str, Tensor], progress: dict[str, Any]) -> None:
        if self.path:
            write_tensors(self.path, tensors, {"settings": json.dumps(self.settings), "progress": json.dumps(progress)})

    def load(self) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        if not self.path or not self.path.exists():
            return None
        tensors, metadata = read_tensors(self.path)
        if json.loads(metadata.get("settings", "0")) != json.loads(json.dumps(self.settings)):
            raise InputError(f"{self.path} is an unfinished run with other settings; repeat those, or delete it")
        return tensors, json.loads(metadata["progress"])

    def remove(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)
