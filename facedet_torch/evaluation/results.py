"""Rows of `results.csv`, and the intervals that go with rates."""

import math
from typing import NamedTuple


class Result(NamedTuple):
    model: str
    dataset: str
    subset: str
    metric: str
    value: float


def wilson(rate: float, count: int, z: float = 1.96) -> tuple[float, float]:
    """The 95% Wilson interval of a rate among `count` independent trials."""
    centre = rate + z * z / (2 * count)
    reach = z * math.sqrt(rate * (1 - rate) / count + z * z / (4 * count * count))
    scale = 1 + z * z / count
    return max(0.0, (centre - reach) / scale), min(1.0, (centre + reach) / scale)


def with_interval(result: Result, interval: tuple[float, float]) -> list[Result]:
    low, high = interval
    return [
        result,
        result._replace(metric=f"{result.metric}_low", value=low),
        result._replace(metric=f"{result.metric}_high", value=high),
    ]
