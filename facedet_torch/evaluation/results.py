"""Rows of `results.csv`, and the intervals that go with rates."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy import ndarray

RESAMPLES = 200
LEAST_IMAGES = 10  # with fewer, resampling them says nothing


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


def resamplings(images: int) -> ndarray:
    """(RESAMPLES, images): how often each is drawn. They are the same for every model, which pairs their results."""
    return np.random.default_rng(0).multinomial(images, np.full(images, 1 / images), RESAMPLES).astype(float)


def central_interval(values: ndarray) -> tuple[float, float]:
    """The middle 95% of those that are known."""
    known = values[~np.isnan(values)]
    low, high = np.percentile(known if len(known) else [np.nan], [2.5, 97.5])
    return float(low), float(high)
