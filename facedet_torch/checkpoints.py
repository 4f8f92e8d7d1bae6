"""A training run's resume state, which is refused when the settings have changed."""

import json
import shlex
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
        if "settings" not in metadata:
            raise InputError(f"{self.path} is not an unfinished run; move it, or choose another `out`")
        if overrides := " ".join(self._overrides_for(metadata)):
            raise InputError(f"{self.path} is an unfinished run with other settings; give {overrides}, or delete it")
        return Saved(tensors, json.loads(metadata["progress"]))

    def can_resume_from(self, path: Path) -> bool:
        try:
            _, metadata = read_tensors(path)
        except InputError:
            return False
        return "settings" in metadata and not self._overrides_for(metadata)

    def remove(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)

    def _overrides_for(self, metadata: dict[str, str]) -> list[str]:
        """Those that would make our settings the file's, as they are typed in a shell."""
        theirs = _flattened(merged(self.defaults, json.loads(metadata["settings"])))
        ours = _flattened(merged(self.defaults, json.loads(json.dumps(self.settings))))
        changed = [key for key in theirs | ours if theirs.get(key) != ours.get(key)]
        return [shlex.quote(f"{key}={_as_typed(theirs.get(key))}") for key in changed]


def _flattened(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """By dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def _as_typed(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
