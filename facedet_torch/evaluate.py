"""`python -m facedet_torch.evaluate`: run an experiment, and write its results and report."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig

from facedet_torch.config import run_command
from facedet_torch.errors import check_choice
from facedet_torch.evaluation.results import Result
from facedet_torch.settings import read_conf


def evaluate(settings: dict[str, Any]) -> None:
    from facedet_torch.evaluation.face_or_not.run import Comparison
    from facedet_torch.evaluation.unconstrained.run import Benchmark

    experiment = Comparison(settings) if "protocol" in settings else Benchmark(settings)
    experiment.run(Path(HydraConfig.get().runtime.output_dir))


def compare(
    models: Sequence[Any] | Mapping[str, Any], datasets: Sequence[Any], folder: str | os.PathLike, **settings: Any
) -> list[Result]:
    """`experiment=unconstrained`, from Python.

    Args:
        models: As that experiment takes them, or any callables. A mapping's keys name them.
        datasets: As that experiment takes them.
        folder: For the report and the tables.
        settings: Its others, such as `data_root`.

    Returns:
        The rows of `results.csv`.
    """
    from facedet_torch.evaluation.unconstrained.run import Benchmark

    if isinstance(models, Mapping):
        models = [{"name": name, "model": model} for name, model in models.items()]
    models, datasets = (own if isinstance(own, list | tuple) else [own] for own in (models, datasets))
    defaults = read_conf("evaluate.yaml") | read_conf("experiment/unconstrained.yaml")
    for name in settings:
        check_choice("setting", name, defaults)
    Path(folder).mkdir(parents=True, exist_ok=True)
    return Benchmark(defaults | settings | {"models": list(models), "datasets": list(datasets)}).run(Path(folder))


def main() -> None:
    run_command("evaluate", evaluate)


if __name__ == "__main__":
    main()
