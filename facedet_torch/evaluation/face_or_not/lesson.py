"""The parts of the report that teach: the headline, how the methods work, and what preprocessing does."""

import inspect
from collections.abc import Iterator

import torch
from PIL import Image

from facedet_torch.evaluation.differences import Difference, Measured, differences
from facedet_torch.evaluation.drawing import model_colours, square_at
from facedet_torch.evaluation.face_or_not.metrics import Trial
from facedet_torch.evaluation.page import Gallery, Glossary, Section
from facedet_torch.evaluation.results import resamplings
from facedet_torch.images import sample_pixels, to_grey, to_pillow
from facedet_torch.structures import Dataset, Sample
from facedet_torch.windows import Windows

RATE = 1e-3  # of false alarms, at which the headline compares
SUBSETS = {"easy": "uncovered faces", "sunglasses": "faces with sunglasses", "scarf": "faces with a covered mouth"}
# Each method in a few words, and then in full.
METHODS = {
    "euclidean": (
        "distance to the average face",
        "Averages the training faces, and scores a window by how little its pixels differ from that average.",
    ),
    "correlation": (
        "correlation with the average face",
        "Uses the same average, but asks only whether the window is light and dark in the same places. Its overall "
        "brightness and contrast do not count.",
    ),
    "pca": (
        "distance from the eigenfaces",
        "Also learns the main ways in which faces differ from their average: the eigenfaces. Those differences are "
        "forgiven, and the score is how little else remains.",
    ),
    "snow": (
        "learned votes for each pixel's grey level",
        "Every grey level at every pixel has a vote for face and one against. After each mistake in training, the "
        "votes that took part are multiplied up or down. It also learns from its own false alarms.",
    ),
    "gradient": (
        "the directions of edges",
        "Ignores brightness, and compares the directions of the window's edges with a sketch: level strokes for the "
        "brows, eyes and mouth, and upright ones for the nose. The sketch is drawn, not learned.",
    ),
    "gabor": (
        "the texture at the eyes",
        "Measures the texture at the two places where eyes should be, with 40 striped filters of five sizes and eight "
        "directions, and compares it with that of the average eye. It looks nowhere else.",
    ),
    "perceptron": (
        "a learned weighted sum",
        "Gives each pixel one weight, and corrects the weights after each mistake.",
    ),
    "svm": (
        "a support vector machine",
        "Finds the boundary between faces and non-faces that leaves the widest margin to both. By default it "
        "describes a window by histograms of its edges' directions.",
    ),
    "adaboost": (
        "boosted rectangle contrasts",
        "Adds up many weak tests, each the contrast of neighbouring rectangles, and each chosen for the examples that "
        "the earlier ones got wrong. Most windows are rejected after a few.",
    ),
    "mlp": (
        "a small neural network",
        "Passes the pixels through layers of weighted sums, learned by gradient descent.",
    ),
    "cnn": ("a convolutional network", "Learns small filters that slide over the window, and combines their answers."),
}
REASONS = {
    "sunglasses": "Sunglasses hide the eyes, and their reflections put bright spots where a template wants dark ones. "
    "But their rims are strong level edges about the eyes, which a method that compares edges may even gain from.",
    "scarf": "A covered mouth changes the lower third of the window, so it hurts a method less the more that method "
    "relies on the eyes.",
}
STEPS = {
    "none": "shrunk to 20 × 20",
    "plane": "slope of the light removed",
    "both": "then its histogram equalised",
}


def headline(trials: list[Trial]) -> str:
    first, *others = trials[0].curves
    best = max(trials, key=lambda trial: trial.curves[first].detection_rate(RATE))
    in_short = METHODS.get(best.detector.name, [""])[0]
    text = (
        "A detector slides a small window over a picture, and a classifier scores each window: face or not? "
        "With each classifier allowed to mistake one face-free window in a thousand for a face, the best here is "
        f"{best.label}{f' ({in_short})' * bool(in_short)}. "
        f"It finds {best.curves[first].detection_rate(RATE):.0%} of the {_in_words(first)}"
    )
    rest = [f"{best.curves[subset].detection_rate(RATE):.0%} of the {_in_words(subset)}" for subset in others]
    return f"{', '.join([text, *rest[:-1]])}{''.join(f' and {last}' for last in rest[-1:])}."


def _in_words(subset: str) -> str:
    return SUBSETS.get(subset, f"faces of {subset}")


def methods(trials: list[Trial]) -> Section:
    """A classifier that someone has added is explained by its docstring."""
    by_name = {trial.detector.name: trial.detector.classifier for trial in trials}
    colours = model_colours(by_name)
    notes = [
        (name, colours[name], METHODS[name][1] if name in METHODS else inspect.cleandoc(type(own).__doc__ or ""))
        for name, own in by_name.items()
    ]
    text = "Each gives a window one number: the higher, the more like a face. A threshold turns that into yes or no."
    return Section("How the methods work", text, [Glossary(notes)])


def preprocessing(subsets: dict[str, Dataset]) -> Section:
    """On the first face of each subset, and on the very first again under a lamp at its side."""
    windows = {_in_words(name).capitalize(): _face_window(dataset.samples[0]) for name, dataset in subsets.items()}
    lamp = torch.linspace(0.15, 0.75, 60)
    windows["The first again, dimly lit from one side"] = (next(iter(windows.values())) * lamp).byte()
    text = (
        "Light changes a face's pixels more than a change of person does. So each window is shrunk, the plane that "
        "best fits its brightness is subtracted, which removes light from one side, and its grey levels are spread "
        "evenly from black to white, which removes differences of contrast. Compare the first row with the last."
    )
    return Section("Preprocessing", text, [Gallery(title, list(_steps(window))) for title, window in windows.items()])


def _face_window(sample: Sample) -> torch.Tensor:
    """uint8 (60, 60)."""
    size = float(sample.sizes[0]) or 60  # a label may give only a centre
    left, top, right, bottom = map(round, square_at(sample.centres[0].tolist(), size))
    window = to_pillow(to_grey(sample_pixels(sample))[None]).crop((left, top, right, bottom)).resize((60, 60))
    return torch.frombuffer(bytearray(window.tobytes()), dtype=torch.uint8).view(60, 60)


def _steps(window: torch.Tensor) -> Iterator[tuple[Image.Image, str]]:
    def shown(pixels: torch.Tensor) -> Image.Image:
        return to_pillow(pixels).resize((120, 120), Image.Resampling.NEAREST)

    yield shown(window[None]), "the face's window"
    small = torch.nn.functional.avg_pool2d(window[None].float(), 3).round().byte()
    for name, caption in STEPS.items():
        yield shown(Windows.from_crops(small, 20, name, "torch").quantized()), caption


def paired_differences(trials: list[Trial], subsets: dict[str, Dataset]) -> Iterator[Difference]:
    for subset, dataset in subsets.items():
        images = len(dataset.samples)
        weights = resamplings(images) / images
        found = {trial.label: trial.curves[subset].found(RATE).numpy() for trial in trials}
        by_model = {label: Measured(float(own.mean()), weights @ own) for label, own in found.items()}
        yield from differences(by_model, (dataset.name, subset, "cd@1e-3"), images)


def occlusion(trials: list[Trial]) -> str:
    """What covering a face does, in the words that this run's figures allow."""
    curves = trials[0].curves
    sentences = []
    for subset in [name for name in ("sunglasses", "scarf") if name in curves and "easy" in curves]:
        changes = {
            trial.label: trial.curves[subset].detection_rate(RATE) - trial.curves["easy"].detection_rate(RATE)
            for trial in trials
        }
        worst, best = min(changes, key=changes.__getitem__), max(changes, key=changes.__getitem__)
        sentence = f"On {_in_words(subset)}, {worst} changes by {100 * changes[worst]:+.0f} points"
        sentences.append(sentence + f", and {best} by {100 * changes[best]:+.0f}" * (best != worst) + ".")
        sentences.append(REASONS[subset])
    return " ".join(sentences)
