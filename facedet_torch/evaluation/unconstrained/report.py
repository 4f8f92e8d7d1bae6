"""The sections of a report on detectors in unconstrained pictures."""

import math
from collections.abc import Iterator

import numpy as np
from numpy import ndarray

from facedet_torch.evaluation.differences import Difference, difference_tables
from facedet_torch.evaluation.drawing import (
    RIGHT,
    WRONG,
    add_legend,
    around,
    model_colours,
    panels,
    plain,
    results_table,
    square_at,
    thumbnail,
)
from facedet_torch.evaluation.page import Chart, Gallery, Section, Table
from facedet_torch.evaluation.results import Result
from facedet_torch.evaluation.unconstrained.metrics import DIFFICULTIES, OFFICIAL, Scored
from facedet_torch.images import sample_pixels

RULE_TEXTS = {
    "wider": "A hit overlaps a labelled box by half, as WIDER FACE counts it.",
    "iou": "A hit overlaps a labelled box by half.",
    "fddb": "A hit overlaps a labelled ellipse by half; the continuous rate sums the overlaps.",
    "cmu": "A hit holds the eyes and the mouth, and is at most five eye distances wide. This rule is ours.",
    "centre": "A hit holds the face's centre, and is within a factor of two of its size. This rule is ours.",
}
HEADINGS = {
    "ap": "AP",
    "recall@10fp": "recall at 10 false",
    "continuous@10fp": "continuous at 10",
    "recall": "recall",
    "precision": "precision",
    "f1": "F1",
    "false_hits": "false hits",
    "images_with_false_hits": "images with any",
    "landmark_error": "landmark error",
    "eye_error": "eye error",
}
POINTS = 400  # of a curve that are kept


def curves(scored: Scored, subsets: dict[str, ndarray]) -> Iterator[tuple[str, str, ndarray, ndarray]]:
    """Each official curve's subset, kind, x and y."""
    if not scored.dataset.complete or not scored.ranking.faces:
        return
    for subset in [name for name in DIFFICULTIES if name in subsets and scored.dataset.rule == "wider"] or ["all"]:
        ranking = scored.ranking.within(subsets[subset])
        for kind in {"fddb": ["discrete", "continuous"], "cmu": ["discrete"]}.get(scored.dataset.rule, ["precision"]):
            hits, false = ranking.curve(kind == "continuous")
            some = np.unique(np.geomspace(1, len(hits), 4 * POINTS).astype(int) - 1)
            hits, false = hits[some], false[some]
            recall = hits / ranking.faces
            if kind == "precision":
                yield subset, kind, recall[1:], (hits / np.maximum(hits + false, 1))[1:]
            else:
                yield subset, kind, false, recall


def shown_subsets(subsets: dict[str, ndarray]) -> list[str]:
    """Those that sum up a set."""
    return [name for name in DIFFICULTIES if name in subsets] or ["all"]


def summary_table(name: str, results: list[Result]) -> Table:
    present = {(result.subset, result.metric) for result in results}
    columns = {f"AP {subset}": (subset, "ap") for subset in DIFFICULTIES if (subset, "ap") in present}
    columns |= {
        heading: ("all", metric)
        for metric, heading in HEADINGS.items()
        if ("all", metric) in present and not (columns and metric == "ap")
    }
    return results_table(name, results, columns, 3)


def dataset_section(
    number: int,
    runs: list[Scored],
    subsets: dict[str, ndarray],
    results: list[Result],
    pairs: list[Difference],
    notes: str,
) -> Section:
    dataset = runs[0].dataset
    faces = round(runs[0].ranking.faces)
    blocks: list[Chart | Table | Gallery] = [*_chart(number, runs, subsets), summary_table("The whole set", results)]
    blocks += difference_tables(pairs, shown_subsets(subsets))
    metric = runs[0].headline
    sizes = {result.subset: result.value for result in results if result.metric == "faces"}
    hard = [subset for subset in subsets if subset not in OFFICIAL]
    for start in range(0, len(hard), 6):
        columns = {f"{subset} ({sizes[subset]})": (subset, metric) for subset in hard[start : start + 6]}
        blocks.append(results_table(f"{HEADINGS[metric]} by subset (faces)", results, columns, 3))
    blocks += [
        Gallery(f"{run.model}: the largest misses (green), then the surest false hits (red)", _mistakes(run))
        for run in runs
    ]
    partly = "" if dataset.complete else "Not every face is labelled, so no precision is given."
    rule = RULE_TEXTS[dataset.rule] if faces else ""
    text = f"{len(dataset.samples)} images, {faces} faces. {rule} {partly} {dataset.caveat} {notes}"
    return Section(dataset.name, text, blocks)


def _chart(number: int, runs: list[Scored], subsets: dict[str, ndarray]) -> Iterator[Chart]:
    lines = [list(curves(run, subsets)) for run in runs]
    if not lines[0]:
        return
    is_precision = lines[0][0][1] == "precision"
    titles = [subset if is_precision else kind for subset, kind, _, _ in lines[0]]
    figure, axes = panels(titles, *(("recall", "precision") if is_precision else ("false hits", "recall")), height=3.4)
    colours = model_colours(run.model for run in runs)
    for run, own in zip(runs, lines, strict=True):
        for panel, (_, _, x, y) in zip(axes, own, strict=True):
            panel.plot(x, y, color=colours[run.model], label=plain(run.model), linewidth=1.8)
            panel.set(ylim=(0, 1.01), xlim=(0, 1 if is_precision else 100))
    add_legend(figure)
    yield Chart(f"curves_{number}", figure, f"{runs[0].dataset.name}, as the threshold falls.")


def _mistakes(run: Scored, count: int = 4) -> list:
    ranking, samples = run.ranking, run.dataset.samples
    passed = ranking.scores > run.threshold
    missed = ranking.counted.copy()
    missed[ranking.face[passed & ranking.hit]] = False
    sizes = np.concatenate([sample.sizes.numpy() for sample in samples])
    centres = np.concatenate([sample.centres.numpy() for sample in samples])
    items = []
    for face in sorted(np.flatnonzero(missed), key=lambda face: -sizes[face])[:count]:
        sample = samples[ranking.face_image[face]]
        box = square_at(centres[face].tolist(), sizes[face])
        items.append((thumbnail(sample_pixels(sample), around(box, 1.8), [(box, RIGHT)]), sample.name[-40:]))
    for rank in np.flatnonzero(passed & ~ranking.hit)[: count if run.dataset.complete else 0]:
        sample = samples[ranking.image[rank]]
        box = run.detections[ranking.image[rank]].boxes[ranking.index[rank]].tolist()
        caption = f"{ranking.scores[rank]:.2f} · {sample.name[-34:]}"
        items.append((thumbnail(sample_pixels(sample), around(box, 1.8), [(box, WRONG)]), caption))
    return items


def speed_section(runs: list[Scored]) -> Iterator[Section]:
    """For the models that were timed, on one set."""
    timed = [run for run in runs if not math.isnan(run.seconds) and run.ranking.faces]
    if not timed:
        return
    dataset = runs[0].dataset
    figure, (panel,) = panels([dataset.name], "images a second", "AP" if dataset.complete else "recall")
    colours = model_colours(run.model for run in runs)
    for run in timed:
        accuracy = run.ranking.average_precision() if dataset.complete else run.ranking.recall(run.threshold)
        panel.plot(
            len(dataset.samples) / run.seconds,
            accuracy,
            "o",
            color=colours[run.model],
            label=plain(run.model),
            markersize=9,
        )
    panel.set(xlim=(0, None), ylim=(0, 1.02))
    add_legend(figure)
    text = "From decoded pixels to boxes, one image at a time, at each model's lowest threshold. The top right is best."
    yield Section("Accuracy against speed", text, [Chart("speed", figure, f"All of {dataset.name}.")])
