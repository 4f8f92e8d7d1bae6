"""Errors that the user, not the program, has to mend."""

import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType


class InputError(ValueError):
    """A file, image or setting cannot be used. The message is one line that names the cause."""

    def __str__(self) -> str:
        return " ".join(super().__str__().splitlines())


class UnreadableError(InputError):
    def __init__(self, path: object, cause: str) -> None:
        super().__init__(path, cause)
        self.cause = " ".join(cause.splitlines())

    def __str__(self) -> str:
        return " ".join(f"cannot read {self.args[0]}: {self.cause}".splitlines())


@contextmanager
def quiet_when_unread() -> Iterator[None]:
    """End as other commands do when the reader of their output, such as `head`, has had enough."""
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more at its exit
        sys.exit(141)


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
