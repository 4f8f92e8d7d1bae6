"""Face/non-face classifiers. Each module here holds one, and gives it its name."""

import pkgutil
from functools import cache
from importlib import import_module
from typing import Any

from facedet_torch.classifiers.base import Classifier, Examples
from facedet_torch.errors import InputError, check_choice

__all__ = ["Classifier", "Examples", "build", "names"]


@cache
def _import_all() -> None:
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")


def names() -> list[str]:
    _import_all()
    return sorted(Classifier.registry)


def build(name: str, arguments: dict[str, Any]) -> Classifier:
    """An untrained classifier."""
    check_choice("model", name, names())
    try:
        classifier = Classifier.registry[name](**arguments)
    except TypeError as error:
        raise InputError(f"bad settings for {name}: {error}") from error
    classifier.arguments = arguments
    return classifier.eval()
