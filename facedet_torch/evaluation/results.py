"""Rows of `results.csv`, and the intervals that go with rates."""

from functools import lru_cache
from typing import NamedTuple


class Result(NamedTuple):
    model: str
    dataset: str
    subset: str
    metric: str
    value: float


@lru_cache(maxsize=4096)  # curves meet the same rates over and over
def wilson(rate: float, count: int) -> tuple[float, float]:
    """The 95% Wilson interval of a rate among `count` independent trials."""
    from scipy.stats import binomtest

    low, high = binomtest(round(rate * count), count).proportion_ci(method="wilson")
    return float(low), float(high)


def with_interval(result: Result, interval: tuple[float, float]) -> list[Result]:
    low, high = interval
    return [
        result,
        result._replace(metric=f"{result.metric}_low", value=low),
        result._replace(metric=f"{result.metric}_high", value=high),
    ]
