"""Is A better than B? Both are scored on the same resamplings of the images, and the differences give an interval."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from numpy import ndarray

from facedet_torch.evaluation.page import Cell, Table
from facedet_torch.evaluation.results import LEAST_IMAGES, central_interval

TOO_FEW = "too few to judge"
UNCLEAR = "no clear difference"
SHOWN_PAIRS = 6  # past this many in a subset, a table shows only the best model's


class Measured(NamedTuple):
    value: float
    resampled: ndarray  # (RESAMPLES,)


class Difference(NamedTuple):
    """A row of `differences.csv`. `model` is the one of the two that scores higher."""

    model: str
    other: str
    dataset: str
    subset: str
    metric: str
    difference: float
    low: float | None
    high: float | None
    verdict: str


def differences(by_model: Mapping[str, Measured], place: tuple[str, str, str], images: int) -> Iterator[Difference]:
    """For every pair, those with the best model first. `place` is the dataset, the subset and the metric."""
    ranked = sorted(by_model.items(), key=lambda item: -item[1].value)
    for (model, ours), (other, theirs) in itertools.combinations(ranked, 2):
        gap = ours.value - theirs.value
        if images < LEAST_IMAGES:
            yield Difference(model, other, *place, gap, None, None, TOO_FEW)
            continue
        low, high = central_interval(ours.resampled - theirs.resampled)
        yield Difference(model, other, *place, gap, low, high, "better" if low > 0 else UNCLEAR)


def difference_tables(pairs: Sequence[Difference], subsets: Sequence[str] | None = None) -> list[Table]:
    """One table, of those subsets; or none, for a single model."""
    rows = []
    for subset, group in itertools.groupby(pairs, lambda pair: pair.subset):
        own = list(group) if subsets is None or subset in subsets else []
        for pair in own:
            if len(own) <= SHOWN_PAIRS or pair.model == own[0].model:
                interval = "" if pair.low is None else f"{pair.low:+.3f} to {pair.high:+.3f}"
                texts = f"{pair.model} over {pair.other}", subset, pair.metric, f"{pair.difference:+.3f}", interval
                rows.append([*map(Cell, texts), Cell(pair.verdict, best=pair.verdict == "better")])
    header = ["A over B", "subset", "measure", "A − B", "95% interval", "verdict"]
    return [Table("Is A better than B?", header, rows)] if rows else []
