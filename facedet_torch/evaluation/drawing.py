"""Charts and thumbnails in one style, and tables of results."""

import math
import zlib
from collections.abc import Iterable, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image, ImageDraw
from torch import Tensor

from facedet_torch.evaluation.differences import TOO_FEW
from facedet_torch.evaluation.page import Cell, Table
from facedet_torch.evaluation.results import LEAST_IMAGES, Result
from facedet_torch.images import to_pillow

# A colour means one thing on every page. The models most often seen together have Okabe and Ito's, which the
# colour-blind can tell apart.
MODEL_COLOURS = {
    **{"euclidean": "#0072b2", "correlation": "#e69f00", "pca": "#009e73", "snow": "#d55e00", "gradient": "#cc79a7"},
    **{"gabor": "#56b4e9", "adaboost": "#7b3294", "cnn": "#8c510a", "mlp": "#a6a600", "perceptron": "#ff9896"},
    **{"svm": "#b2182b", "fcn": "#1f4fff", "fcn-large": "#0b1f66", "yunet": "#ff7f0e", "scrfd": "#e7298a"},
    **{"haar": "#bfa074", "hog": "#66a61e", "mtcnn": "#17becf"},
}
SPARE_COLOURS = (
    "#006d5b",
    "#d4b106",
    "#9e7bff",
    "#7a0045",
    "#ff5fd2",
    "#4d6b00",
    "#5c8aa8",
    "#00d6a0",
)  # users' models
GREYS = ("#c4c4c4", "#969696", "#5e5e5e", "#000000")  # for what is no model
RIGHT, WRONG = "#12c26b", "#ff3b30"
THUMBNAIL = 128  # pixels
SMALLEST_MARK = 8


def model_colours(labels: Iterable[str]) -> dict[str, str]:
    """Any other label takes a spare colour by its name, or the next that is free."""
    colours = {label: MODEL_COLOURS.get(label, "") for label in labels}
    for label in sorted(label for label in colours if label not in MODEL_COLOURS):
        start = zlib.crc32(label.encode(errors="replace")) % len(SPARE_COLOURS)
        spare = SPARE_COLOURS[start:] + SPARE_COLOURS[:start]
        colours[label] = next((colour for colour in spare if colour not in colours.values()), spare[0])
    return colours


def plain(text: str) -> str:
    """A user's text, kept from being read as mathematics or hidden from a legend."""
    return text.replace("$", r"\$").lstrip("_")


def panels(titles: Sequence[str], x: str, y: str, columns: int = 3, height: float = 3.9) -> tuple[Figure, list[Axes]]:
    columns = min(columns, len(titles))
    rows = math.ceil(len(titles) / columns)
    figure = Figure((3.6 * max(columns, 1.6) + 1.6, height * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(len(titles))]
    for index, (panel, title) in enumerate(zip(axes, titles, strict=True)):
        panel.set(title=plain(title), xlabel=x, ylabel=y if index % columns == 0 else "")
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    return figure, axes


def add_legend(figure: Figure) -> None:
    entries = {
        label: line for panel in figure.axes for line, label in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries.keys(), loc="outside right center", frameon=False)


def stretched(values: Tensor) -> Image.Image:
    """A small map from black to white, enlarged without smoothing."""
    low, high = values.detach().float().aminmax()
    grey = ((values.detach() - low) / (high - low).clamp(min=1e-12) * 255).byte().cpu().numpy()
    return Image.fromarray(grey).resize((120, 120), Image.Resampling.NEAREST)


def thumbnail(
    pixels: Tensor, region: Sequence[float] | None, boxes: Iterable[tuple[Sequence[float], str]]
) -> Image.Image:
    """A region of an image, or all of it, with coloured boxes."""
    left, top, right, bottom = map(round, region or (0, 0, pixels.shape[2], pixels.shape[1]))
    image = to_pillow(pixels).crop((left, top, max(right, left + 1), max(bottom, top + 1)))
    scale = min(THUMBNAIL / image.height, 2 * THUMBNAIL / image.width)
    image = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale)))).convert("RGB")
    for (x1, y1, x2, y2), outline in boxes:
        corners = [(x1 - left) * scale, (y1 - top) * scale, (x2 - left) * scale, (y2 - top) * scale]
        ImageDraw.Draw(image).rectangle(corners, outline=outline, width=2)
    return image


def around(box: Sequence[float], factor: float) -> list[float]:
    """A square on a box's centre, `factor` times its longer side."""
    left, top, right, bottom = box
    return square_at([(left + right) / 2, (top + bottom) / 2], factor * max(right - left, bottom - top, 4))


def square_at(centre: Sequence[float], side: float) -> list[float]:
    x, y = centre
    reach = max(side, SMALLEST_MARK) / 2
    return [x - reach, y - reach, x + reach, y + reach]


def results_table(title: str, results: Iterable[Result], columns: dict[str, tuple[str, str]], digits: int = 2) -> Table:
    """A row for each model, and a column for each heading's (subset, metric). The best of a column is marked."""
    values = {(result.model, result.subset, result.metric): result.value for result in results}
    models = list(dict.fromkeys(model for model, _, _ in values))
    rows = [[Cell(model)] for model in models]
    header = []
    for heading, (subset, metric) in columns.items():
        column = [values.get((model, subset, metric), math.nan) for model in models]
        known = [value for value in column if not math.isnan(value)]
        lower_is_better = metric.endswith("error") or metric.endswith("false_hits")
        best = (min if lower_is_better else max)(known, default=math.nan)
        is_small = values.get((models[0], subset, "images"), math.inf) < LEAST_IMAGES
        for row, model, value in zip(rows, models, column, strict=True):
            low, high = (values.get((model, subset, f"{metric}_{end}")) for end in ("low", "high"))
            text = "–" if math.isnan(value) else str(value) if isinstance(value, int) else f"{value:.{digits}f}"
            interval = "" if low is None or is_small else f"{low:.2f}–{high:.2f}"
            row.append(Cell(text, interval, best=value == best and len(set(known)) > 1 and not is_small))
        header.append(f"{heading}: {TOO_FEW}" if is_small else heading)
    if header and all(heading.endswith(TOO_FEW) for heading in header):
        return Table(f"{title}: {TOO_FEW}", ["model", *columns], rows)
    return Table(title, ["model", *header], rows)
