"""Errors that the user, not the program, has to mend."""

import logging
import os
import reprlib
import sys
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

LONGEST_MESSAGE = 1000  # characters
LONGEST_PATH = 300
LONGEST_VALUE = 80


class InputError(ValueError):
    """A file, image or setting cannot be used. The message is one line that names the cause."""

    def __str__(self) -> str:
        return shortened(super().__str__(), LONGEST_MESSAGE)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


class UnreadableError(InputError):
    def __init__(self, path: object, cause: str) -> None:
        super().__init__(path, cause)
        self.cause = shortened(cause, LONGEST_PATH)

    def __str__(self) -> str:
        return f"cannot read {shortened(str(self.args[0]), LONGEST_PATH)}: {self.cause}"


def shortened(text: str, most: int) -> str:
    """One line. A long one loses its middle, since both ends tell something."""
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[-most // 2 :]}"
    return " ".join(text.splitlines())


def brief(value: object) -> str:
    """A user's value, as a message may quote it."""
    return shortened(repr(value) if isinstance(value, str) else reprlib.repr(value), LONGEST_VALUE)


def first_line(error: BaseException) -> str:
    return shortened(str(error).strip().partition("\n")[0], LONGEST_PATH) or type(error).__name__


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


def show_notices() -> None:
    """For a command: print what the package logs, such as that it is compiling, and its warnings as plain lines."""
    logger = logging.getLogger(__package__)
    logger.setLevel(logging.INFO)
    logger.handlers = [logging.StreamHandler()]
    logger.propagate = False
    warnings.formatwarning = lambda message, *_: f"warning: {message}\n"  # type: ignore[assignment]


def require(module: str, purpose: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs {module}: in facedet_torch's folder, run pip install '.[{extra}]'"
        ) from error


def check_choice(what: str, value: object, choices: Collection[object]) -> None:
    if value not in list(choices):
        raise InputError(f"unknown {what} {brief(value)}; choose from {', '.join(map(str, choices))}")


def many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
