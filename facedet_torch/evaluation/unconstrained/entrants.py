"""What `models` may list: our detectors, the peers, anyone's own model, and files of detections."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import hydra
import torch

from facedet_torch.data.formats import csv
from facedet_torch.detector import Detector
from facedet_torch.detectors import PEERS, load
from facedet_torch.detectors.foreign import Function
from facedet_torch.edited import holds_rows
from facedet_torch.errors import InputError, brief, first_line
from facedet_torch.settings import FCN_NAMES, checked

IMPORTABLE = re.compile(r"([^\W\d]\w*)(\.\w+)*([.:])\w+")  # module.function or module:function
EXAMPLES = "{path: other.jsonl, threshold: 0.5} or {_target_: my.Model, name: mine}"


class Entrant(NamedTuple):
    label: str
    source: Detector | Path  # a path leads to saved detections
    threshold: float | None = None  # in place of its own


def entrants(chosen: Iterable[Any] | None, device: torch.device, peers_root: str | None) -> Iterator[Entrant]:
    """Each under a label of its own. With none chosen, ours and the peers that are installed."""
    labels: set[str] = set()
    for model in [*FCN_NAMES, "adaboost", *PEERS] if chosen is None else chosen:
        try:
            entrant = _entrant(model, device, peers_root)
        except InputError as error:
            if chosen is not None or model not in PEERS:
                raise
            print(f"Leaving out {model}: {error}")
            continue
        label = base = re.sub(r"[/\\]|^\.+$", "_", entrant.label)  # it names a folder
        while label in labels:
            label = f"{base}-{len(labels) + 1}" if label == base else f"{label}+"
        labels.add(label)
        yield entrant._replace(label=label)


def _entrant(model: Any, device: torch.device, peers_root: str | None) -> Entrant:
    if isinstance(model, Mapping):
        options = dict(model)
        name = options.pop("name", None)
        threshold = checked("threshold", options.pop("threshold", None), float | None)
        if "_target_" in options:
            label = str(options["_target_"]).rpartition(".")[2]
            build = partial(hydra.utils.instantiate, _execution_whitelist_=list(_targets(options)))
            entrant = _own_model(_imported(build, options, label), label)
        elif list(options) in (["path"], ["model"]):
            (source,) = options.values()
            entrant = _entrant(source, device, peers_root)
        else:
            raise InputError(f"a model is a name, a path, {EXAMPLES}; not {brief(model)}")
        return Entrant(str(name or entrant.label), entrant.source, threshold)
    if callable(model):
        return _own_model(model, getattr(model, "name", None) or getattr(model, "__name__", type(model).__name__))
    path = Path(text := str(model)).expanduser()
    if path.is_dir() and any(path.glob("*.jsonl")):
        return Entrant(path.name, path)
    if path.suffix.lower() in (".jsonl", *csv.SUFFIXES) or holds_rows(path):
        return Entrant(path.stem, path)
    if not path.exists() and _is_importable(text):
        dotted = text.replace(":", ".")
        found = _imported(hydra.utils.get_object, dotted, text)
        return (
            _entrant({"_target_": dotted}, device, peers_root) if isinstance(found, type) else _own_model(found, text)
        )
    return Entrant(path.stem if path.is_file() else text, load(text, device, peers_root=peers_root))


def _targets(setting: Any) -> Iterator[str]:
    """What the user has named, at any depth. Hydra builds nothing else."""
    if isinstance(setting, Mapping):
        if "_target_" in setting:
            yield str(setting["_target_"])
        setting = list(setting.values())
    if isinstance(setting, list):
        for part in setting:
            yield from _targets(part)


def _own_model(model: Any, label: str) -> Entrant:
    if not callable(model):
        raise InputError(f"{label} gives {brief(model)}, which cannot be called on an image")
    return Entrant(label.replace(":", "."), model if isinstance(model, Detector) else Function(model, label))


def _is_importable(text: str) -> bool:
    _look_here_too()
    parts = IMPORTABLE.fullmatch(text)
    return bool(parts and (parts[3] == ":" or (not text.endswith(".safetensors") and find_spec(parts[1]))))


def _look_here_too() -> None:
    """As `python -m` does, and the `facedet` script does not."""
    if os.getcwd() not in sys.path:  # noqa: PTH109
        sys.path.append(os.getcwd())  # noqa: PTH109


def _imported(locate: Any, target: Any, label: str) -> Any:
    _look_here_too()
    try:
        return locate(target)
    except Exception as error:  # someone's own code may raise any kind
        cause = first_line(error.__cause__ or error)
        hint = "; for a function that takes the image, add _partial_: true" * ("required positional" in cause)
        raise InputError(f"cannot make the model {label}: {cause}{hint}") from error
