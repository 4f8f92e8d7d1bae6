"""The sections of a report on window classifiers."""

import math

import torch
import torch.nn.functional as F
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from facedet_torch.evaluation.drawing import (
    GREYS,
    RIGHT,
    WRONG,
    add_legend,
    around,
    model_colours,
    panels,
    plain,
    results_table,
    square_at,
    stretched,
    thumbnail,
)
from facedet_torch.evaluation.face_or_not.metrics import FALSE_ALARM_RATES, Curve, Trial
from facedet_torch.evaluation.page import Cell, Chart, Gallery, Section, Table
from facedet_torch.evaluation.results import Result, wilson
from facedet_torch.images import sample_pixels, to_grey
from facedet_torch.structures import Sample
from facedet_torch.windows.preprocessing import PREPROCESSINGS
from facedet_torch.windows.pyramid import FACTOR, STEPS

AXES = "false alarm rate (FA)", "correct detection rate (CD)"
EXPLANATION = (
    "Every classifier scores the same windows. An image counts as a correct detection when its best window "
    "is centred on the face and passes the threshold. The false alarm rate is the share of windows in "
    "face-free scenes that pass it. Curves nearer the top left are better."
)
PAIRED = (
    "A few images more or less can change a ranking. So the table scores two classifiers on the same resamplings of "
    "the images, at one false alarm in a thousand, and calls one better only if it wins in nearly all of them."
)


def rate_tables(trials: list[Trial], results: list[Result]) -> list[Table]:
    return [
        results_table(
            f"CD on {subset} ({len(curve.best)} images, chance {curve.chance:.3f})",
            results,
            {f"FA {rate}": (subset, f"cd@{rate}") for rate in FALSE_ALARM_RATES},
        )
        for subset, curve in trials[0].curves.items()
    ]


def curves_by_subset(trials: list[Trial]) -> Chart:
    figure, axes = panels(list(trials[0].curves), *AXES)
    colours = model_colours(trial.label for trial in trials)
    for panel, subset in zip(axes, trials[0].curves, strict=True):
        for trial in trials:
            _plot(panel, trial.curves[subset], plain(trial.label), colours[trial.label], band=len(trials) <= 6)
        _frame(panel, trials[0], subset)
    add_legend(figure)
    caption = "The dotted line is chance." + " Bands are 95% Wilson intervals." * (len(trials) <= 6)
    caption += " In the grey part, one false alarm is already a higher rate." * (trials[0].negative_windows < 1e6)
    return Chart("roc", figure, caption)


def curves_by_preprocessing(trials: list[Trial]) -> Chart:
    keys = list(dict.fromkeys((trial.detector.name, subset) for trial in trials for subset in trial.curves))
    figure, axes = panels([f"{name}, {subset}" for name, subset in keys], *AXES, height=4.6)
    for panel, (name, subset) in zip(axes, keys, strict=True):
        for trial in trials:
            if trial.detector.name == name:
                template = trial.detector.classifier.template_preprocessing
                test = trial.detector.preprocessing
                style = (":", "-.", "--", "-")[PREPROCESSINGS.index(template)]
                _plot(panel, trial.curves[subset], f"{template} / {test}", GREYS[PREPROCESSINGS.index(test)], style)
        _frame(panel, trials[0], subset)
    add_legend(figure)
    return Chart("roc", figure, "Template / test window. The line's style is the first, and its shade the second.")


def rates_by_training_size(trials: list[Trial], sweep: dict[str, tuple[str, int]]) -> Chart:
    figure, axes = panels(list(trials[0].curves), "training faces", "CD at FA 10⁻³")
    for panel, subset in zip(axes, trials[0].curves, strict=True):
        for family, colour in model_colours(family for family, _ in sweep.values()).items():
            own = [trial for trial in trials if sweep.get(trial.label, ("",))[0] == family]
            counts = [sweep[t.label][1] for t in own]
            found = [t.curves[subset].detection_rate(1e-3) for t in own]
            low, high = zip(*(wilson(rate, len(own[0].curves[subset].best)) for rate in found), strict=True)
            panel.plot(counts, found, "o-", color=colour, label=plain(family))
            panel.fill_between(counts, low, high, color=colour, alpha=0.1, linewidth=0)
        panel.set(xscale="log", ylim=(0, 1.01))
    add_legend(figure)
    return Chart("training_size", figure, "A line that still rises wants more data. Bands are 95% Wilson intervals.")


def _plot(panel: Axes, curve: Curve, label: str, shade: str, style: str = "-", band: bool = False) -> None:
    rates, found = curve.points()
    rates[0] = 1e-12
    panel.step(rates, found, style, where="post", color=shade, label=label, linewidth=1.8)
    if band:
        low, high = zip(*(wilson(rate, len(curve.best)) for rate in found), strict=True)
        panel.fill_between(rates, low, high, step="post", color=shade, alpha=0.08, linewidth=0)


def _frame(panel: Axes, trial: Trial, subset: str) -> None:
    panel.axhline(trial.curves[subset].chance, color="grey", linestyle=":", label="chance")
    panel.axvspan(1e-12, 1 / trial.negative_windows, color="#f0f0f0", zorder=0)
    panel.set(xscale="log", xlim=(1e-6, 1e-1), ylim=(0, 1.01))


def learned(trials: list[Trial]) -> Section:
    by_training = {(t.detector.name, t.detector.classifier.template_preprocessing): t for t in trials}
    several = len(by_training) > len({name for name, _ in by_training})
    items = [
        (stretched(picture), f"{name}{f' ({preprocessing})' if several else ''}: {title}")
        for (name, preprocessing), trial in by_training.items()
        for title, picture in trial.detector.classifier.pictures().items()
    ]
    text = "What each classifier compares a window with, from black for its lowest value to white for its highest."
    return Section("What was learned", text, [Gallery("Templates and weights", items)])


def learning_curves(histories: dict[str, list[dict[str, float]]]) -> Section:
    figure, axes = panels(list(histories), "pass, over all bootstrap rounds", "error rate", height=3)
    rates = ("accuracy", "error rate", "precision", "sensitivity", "specificity")
    rows = []
    for panel, (name, history) in zip(axes, histories.items(), strict=True):
        passes = range(1, len(history) + 1)
        for index, part in enumerate(("training", "held-out")):
            panel.plot(
                passes, [point[f"{part} error rate"] for point in history], ".-", color=GREYS[2 * index + 1], label=part
            )
            rows.append([Cell(f"{name}, {part}"), *(Cell(f"{history[-1][f'{part} {rate}']:.4f}") for rate in rates)])
        for index in range(1, len(history)):
            if history[index]["round"] != history[index - 1]["round"]:
                panel.axvline(index + 0.5, color="grey", linewidth=0.6)
        panel.set_ylim(bottom=0)
        panel.locator_params("x", integer=True)
    add_legend(figure)
    text = (
        "A high training error is underfitting, and a held-out error far above it is overfitting. Each bootstrap "
        "round adds false hits to the training windows and starts afresh, so those grow harder than the held-out ones."
    )
    chart = Chart("learning", figure, "Upright lines divide the bootstrap rounds.")
    return Section("Learning curves", text, [chart, Table("Windows after the last pass", ["model", *rates], rows)])


def heat_maps(trials: list[Trial], sample: Sample) -> Section:
    """Each window's rank among the image's windows, at the level nearest to the face's size."""
    grey = to_grey(sample_pixels(sample))
    min_size = trials[0].protocol.min_size
    level = max(0, round(math.log(max(float(sample.sizes[0]), 1) / min_size, FACTOR)))
    side = min(min_size * FACTOR**level, *grey.shape)
    columns = min(len(trials) + 1, 4)
    rows = math.ceil((len(trials) + 1) / columns)
    figure = Figure((3 * columns, rows * (3 * grey.shape[0] / grey.shape[1] + 0.35)), layout="constrained")
    for index, trial in enumerate([None, *trials]):
        panel = figure.add_subplot(rows, columns, index + 1, title=plain(trial.label) if trial else "image")
        panel.imshow(grey.numpy(), cmap="gray", vmin=0, vmax=255, extent=(0, grey.shape[1], grey.shape[0], 0))
        for scores in trial.detector.score_maps(grey, max(side, 4), max(side, 4)) if trial else ():
            scores = scores.cpu()
            rank = torch.searchsorted(scores.flatten().sort().values, scores) / scores.numel()
            heat = F.normalize(-torch.log(1 - rank), math.inf, (0, 1))  # type: ignore[arg-type]
            start = side / 2 - side / STEPS / 2
            height, width = (count * side / STEPS for count in scores.shape)
            panel.imshow(heat.numpy(), cmap="inferno", alpha=0.85, extent=(start, start + width, start + height, start))
        panel.plot(*sample.centres[0].tolist(), "o", color=RIGHT, fillstyle="none", markersize=16)
        panel.set(xlim=(0, grey.shape[1]), ylim=(grey.shape[0], 0))
        panel.set_axis_off()
    text = "Each window's score is drawn at its centre, on the pyramid level that fits the face. "
    text += "A good classifier has one bright spot, in the ring."
    return Section(
        "Where the scores are high",
        text,
        [Chart("heat_maps", figure, f"{sample.name}; brightness is the score's rank.")],
    )


def mistakes(trials: list[Trial], count: int = 6) -> list[Section]:
    alarms, misses = [], []
    for trial in trials:
        items = []
        for window in trial.false_alarms[:count]:
            picture = thumbnail(sample_pixels(window.sample), around(window.box, 1.5), [(window.box, WRONG)])
            items.append((picture, f"{window.score:.3g} · {window.sample.name}"))
        alarms.append(Gallery(trial.label, items))
        items = []
        for subset, curve in trial.curves.items():
            wrong = [window for window, correct in zip(curve.best, curve.correct, strict=True) if not correct]
            for window in sorted(wrong, key=lambda window: -window.score)[: max(1, count // len(trial.curves))]:
                face = square_at(window.sample.centres[0].tolist(), float(window.sample.sizes[0]))
                picture = thumbnail(sample_pixels(window.sample), None, [(face, RIGHT), (window.box, WRONG)])
                items.append((picture, f"{subset} · {window.sample.name}"))
        misses.append(Gallery(trial.label, items))
    return [
        Section("Worst false alarms", "The best-scoring windows of the face-free scenes, one a scene.", alarms),
        Section("Worst misses", "Images in which a wrong window (red) beat the face (green), surest first.", misses),
    ]


def speed_table(trials: list[Trial]) -> Table:
    rows = [
        [Cell(trial.label), Cell(f"{trial.windows:,}"), Cell(f"{trial.windows / trial.seconds:,.0f}")]
        for trial in trials
    ]
    return Table("Scanning speed", ["model", "windows", "windows a second"], rows)
