"""`python -m facedet_torch.evaluate`: run an experiment, and write its results and report."""

from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig

from facedet_torch.config import run_command


def evaluate(settings: dict[str, Any]) -> None:
    from facedet_torch.evaluation.face_or_not.run import Comparison
    from facedet_torch.evaluation.unconstrained.run import Benchmark

    experiment = Comparison(settings) if "protocol" in settings else Benchmark(settings)
    experiment.run(Path(HydraConfig.get().runtime.output_dir))


def main() -> None:
    run_command("evaluate", evaluate)


if __name__ == "__main__":
    main()
