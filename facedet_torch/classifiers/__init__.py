"""Face/non-face classifiers. A method's module gives it its name, and `conf/model` has its defaults."""

import pkgutil
from functools import cache
from importlib import import_module
from typing import Any

from facedet_torch.classifiers.base import Classifier, Examples
from facedet_torch.errors import InputError, check_choice
from facedet_torch.settings import choices, model_defaults

__all__ = ["Classifier", "Examples", "build", "names", "own_arguments"]


@cache
def _import_all() -> None:
    for module in pkgutil.iter_modules(__path__):
        if not module.ispkg:
            import_module(f"{__name__}.{module.name}")


def names() -> list[str]:
    _import_all()
    return sorted(Classifier.registry)


def build(name: str, arguments: dict[str, Any]) -> Classifier:
    """An untrained classifier. What `arguments` leave out comes from its yaml."""
    check_choice("model", name, names())
    defaults = model_defaults(name) if name in choices("model") else {}
    try:
        classifier = Classifier.registry[name](**own_arguments(defaults) | arguments)
    except TypeError as error:
        raise InputError(f"bad settings for {name}: {error}") from error
    classifier.arguments = arguments
    return classifier.eval()


def own_arguments(model: dict[str, Any]) -> dict[str, Any]:
    """Of the settings in a yaml of `conf/model`, those that its class takes."""
    return {key: value for key, value in model.items() if key not in ("name", "training")}
