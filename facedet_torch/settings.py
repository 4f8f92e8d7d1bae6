"""Typed settings. An annotation gives a setting's range, and msgspec checks it. Defaults stand in `conf/` alone."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import partial, wraps
from importlib.resources import files
from typing import Annotated, Any, Literal, cast, get_args, get_origin

import msgspec
from msgspec import Meta

from facedet_torch.errors import InputError, brief, check_choice

CONF = "facedet_torch.conf"
FCN_NAMES = ("fcn", "fcn-large")  # every other model is a window classifier


def between(low: float, high: float) -> Meta:
    """Both ends included."""
    return Meta(ge=low, le=high)


Count = Annotated[int, between(1, 10**9)]
CropSize = Annotated[int, between(16, 4096)]
Share = Annotated[float, between(0, 1)]


def checked(name: str, value: Any, kind: Any) -> Any:
    """The value, if it is of that type and within its range."""
    if getattr(value, "ndim", None) == 0:  # a number of NumPy's or torch's
        value = value.item()
    if get_origin(kind) is Literal:
        check_choice(name, value, get_args(kind))
    try:
        msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        expected = str(error).replace("`", "").replace("$", name).removeprefix("Expected ")
        raise InputError(f"{name} cannot be {brief(value)}; expected {expected}") from None
    return value


def typed[Function: Callable[..., Any]](function: Function) -> Function:
    """Check each argument against its annotation."""
    signature = inspect.signature(function)

    @wraps(function)
    def checking(*given: Any, **named: Any) -> Any:
        for name, value in signature.bind(*given, **named).arguments.items():
            checked(name, value, function.__annotations__.get(name, Any))
        return function(*given, **named)

    return cast(Function, checking)


def from_settings[Kind](kind: type[Kind], values: Mapping[str, Any]) -> Kind:
    """A dataclass, with each field checked against its annotation."""
    kinds = {field.name: field.type for field in fields(kind)}  # type: ignore[arg-type]
    for name, value in values.items():
        check_choice("setting", name, kinds)
        checked(name, value, kinds[name])
    if missing := kinds.keys() - values.keys():
        raise InputError(f"the settings lack {', '.join(sorted(missing))}")
    return kind(**values)


def choices(group: str) -> list[str]:
    """The names of a folder of `conf/`."""
    return sorted(entry.name.removesuffix(".yaml") for entry in (files(CONF) / group).iterdir())


def read_conf(path: str, parse: Callable[[str], Any] = msgspec.yaml.decode) -> dict[str, Any]:
    """One yaml of `conf/`, without the keys that are Hydra's own."""
    settings = parse((files(CONF) / path).read_text("utf-8"))
    return {key: value for key, value in settings.items() if key not in ("defaults", "hydra")}


def model_defaults(name: str, parse: Callable[[str], Any] = msgspec.yaml.decode) -> dict[str, Any]:
    """`conf/model/NAME.yaml`. It is laid over `fcn.yaml`, or a classifier's `training` over `conf/bootstrap.yaml`."""
    read = partial(read_conf, parse=parse)
    model = read(f"model/{name}.yaml")
    return merged(read("model/fcn.yaml") if name in FCN_NAMES else {"training": read("bootstrap.yaml")}, model)


def merged(defaults: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """At every depth."""
    result = dict(defaults)
    for key, value in changes.items():
        is_nested = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if is_nested else value
    return result
