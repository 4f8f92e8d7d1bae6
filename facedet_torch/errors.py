"""Errors that the user, not the program, has to mend."""

from collections.abc import Collection
from importlib import import_module
from types import ModuleType


class InputError(ValueError):
    """A file, image or setting cannot be used. The message is one line that names the cause."""

    def __str__(self) -> str:
        return " ".join(super().__str__().splitlines())


class UnreadableError(InputError):
    """The arguments are a file's path and the cause."""

    def __str__(self) -> str:
        return " ".join(f"cannot read {self.args[0]}: {self.args[1]}".splitlines())


def require(module: str, purpose: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs {module}: in facedet_torch's folder, run pip install '.[{extra}]'"
        ) from error


def check_choice(what: str, value: object, choices: Collection[object]) -> None:
    if value not in list(choices):
        raise InputError(f"unknown {what} {value!r}; choose from {', '.join(map(str, choices))}")


def check_range(what: str, value: object, low: float, high: float, whole: bool = False) -> None:
    kinds = int if whole else (int, float)
    if isinstance(value, bool) or not isinstance(value, kinds) or not low <= value <= high:
        kind = "a whole number" if whole else "a number"
        raise InputError(f"{what} must be {kind} from {low:g} to {high:g}, not {value!r}")
