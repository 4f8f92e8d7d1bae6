"""Between Hydra and the rest: running a command, and turning its settings into objects."""

import os
import re
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from facedet_torch.data import open_dataset
from facedet_torch.data.demo import open_demo
from facedet_torch.errors import InputError, check_choice, quiet_when_unread, show_notices
from facedet_torch.settings import CONF, between, checked, choices, model_defaults
from facedet_torch.structures import Dataset

Seed = Annotated[int, between(0, 2**32)]

SWEEP = {"-m", "--multirun"}
PATH_SETTING = re.compile(
    r"(\+{0,2}(?:data_root|peers_root|out|init|faces|scenes|datasets|(?:train|test)\.\w+|hydra\.(?:run|sweep)\.dir))="
    r"(?!null$|[\[{'\"]|.*\$\{)"  # but not null, a list, a mapping, a quoted text or an interpolation
    r"(.+)"
)


def model_settings() -> dict[str, Any]:
    """Every yaml of `conf/model`, so that an experiment can take an override such as pca.components=5."""

    def parse(text: str) -> Any:
        return OmegaConf.to_container(OmegaConf.create(text))  # as Hydra does; plain YAML takes 1e-5 for a text

    return {name: model_defaults(name, parse) for name in choices("model")}


def run_command(config_name: str, task: Callable[[dict[str, Any]], None]) -> None:
    """Run `task` under Hydra. A mistake of the user's ends in one line and exit status 2."""
    show_notices()
    ConfigStore.instance().store("all_models", model_settings(), replace=True)

    def job(config: DictConfig) -> None:
        try:
            settings: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
            checked("seed", settings["seed"], Seed)
            with quiet_when_unread():
                task(settings)
        except (InputError, OSError, OmegaConfBaseException) as error:
            _fail(error)

    try:
        sweeps = bool(SWEEP & set(sys.argv))
        sys.argv[1:] = [_quoted(argument, sweeps) for argument in sys.argv[1:]]
        sys.argv[1:] = sorted(sys.argv[1:], key=lambda word: word not in SWEEP)  # Hydra takes it only at either end
        _check_overrides(config_name, sys.argv[1:])
        sys.argv += _spare_folder(sys.argv[1:], "hydra.sweep.dir" if sweeps else "hydra.run.dir")
    except (InputError, HydraException, OmegaConfBaseException) as error:
        _fail(error)
    hydra.main(f"pkg://{CONF}", config_name)(job)()


def _quoted(argument: str, sweeps: bool) -> str:
    """Hydra would refuse a path with an accent or a bracket, and read the folder 1920.10 as 1920.1."""
    if not (match := PATH_SETTING.fullmatch(argument)):
        return argument
    paths = match[2].split(",") if sweeps and not Path(match[2]).exists() else [match[2]]
    return f"{match[1]}={','.join(QuotedString(path, Quote.single).with_quotes() for path in paths)}"


def _spare_folder(arguments: list[str], key: str) -> list[str]:
    """Hydra writes below the current folder. Where it cannot, a run gets a temporary one."""
    is_plain_run = not any(word.startswith(("-", key)) for word in set(arguments) - SWEEP)
    if is_plain_run and not any(os.access(folder, os.W_OK) for folder in (".", "outputs")):
        return [_quoted(f"{key}={tempfile.mkdtemp(prefix='facedet-')}", False)]
    return []


def _check_overrides(config_name: str, arguments: list[str]) -> None:
    """Compose once beforehand, since Hydra's own messages run to many lines."""
    overrides = [argument for argument in arguments if "=" in argument and not argument.startswith("-")]
    for before, argument in zip(["", *arguments], arguments, strict=False):
        if "=" not in argument and not argument.startswith(("-", "~")) and not before.startswith("-"):
            raise InputError(f"settings are written key=value, and {argument} is not; see --help")
    single = []
    for text in overrides:
        try:
            (override,) = OverridesParser.create().parse_overrides([text])
        except HydraException:
            raise InputError(
                f"cannot parse {text}; quote a value with special characters as in \"key='a (b)'\""
            ) from None
        single += [] if override.is_sweep_override() else [text]
    if any(argument.startswith(("--config-", "-cd", "-cn", "-cp")) for argument in arguments):
        return  # the user's own folder may hold other choices
    for key, _, value in (text.partition("=") for text in single):
        if key in ("model", "experiment"):
            check_choice(key, value, choices(key))
    with hydra.initialize_config_module(CONF):
        hydra.compose(config_name, single)


def _fail(error: Exception) -> None:
    print(f"error: {str(error).splitlines()[0]}", file=sys.stderr)
    raise SystemExit(2)


def dataset_from(source: str | Mapping[str, Any], data_root: str | None, **defaults: Any) -> Dataset:
    """A source is `demo:PART`, a path, or {path: …} with a loader's options. Paths start at `data_root`."""
    options = defaults | (dict(source) if isinstance(source, Mapping) else {"path": source})
    if options.get("path") is None:
        raise InputError(f"a dataset needs a path, and {source} has none")
    path = str(options.pop("path"))
    if path.startswith("demo:"):
        return open_demo(path.removeprefix("demo:"))
    root, given = Path(data_root or ".").expanduser(), Path(path).expanduser()
    if not root.is_dir():
        raise InputError(f"data_root: no folder at {root}")
    if not (root / given).exists() and not given.exists():
        hint = "" if data_root else "; set data_root=DIR to the folder that holds the datasets"
        raise InputError(f"no dataset at {root / given}{hint}")
    return open_dataset(root / given if (root / given).exists() else given, **options)


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
