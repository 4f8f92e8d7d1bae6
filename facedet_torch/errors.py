"""The one error that the user, not the program, has to mend."""

from collections.abc import Collection


class InputError(ValueError):
    """A file, image or setting cannot be used. The message is one line that names the cause."""

    def __str__(self) -> str:
        return " ".join(super().__str__().splitlines())


def check_choice(what: str, value: object, choices: Collection[object]) -> None:
    if value not in list(choices):
        raise InputError(f"unknown {what} {value!r}; choose from {', '.join(map(str, choices))}")


def check_range(what: str, value: object, low: float, high: float, whole: bool = False) -> None:
    kinds = int if whole else (int, float)
    if isinstance(value, bool) or not isinstance(value, kinds) or not low <= value <= high:  # type: ignore[operator]
        kind = "a whole number" if whole else "a number"
        raise InputError(f"{what} must be {kind} from {low:g} to {high:g}, not {value!r}")
