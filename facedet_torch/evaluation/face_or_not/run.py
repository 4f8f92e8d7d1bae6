"""Training window classifiers and comparing them under the paper's protocol."""

import copy
import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from facedet_torch import classifiers
from facedet_torch.classifiers.sliding import SlidingWindow
from facedet_torch.classifiers.training.bootstrap import Bootstrap
from facedet_torch.config import as_list, dataset_from, model_settings
from facedet_torch.data.staging import place_in_scenes
from facedet_torch.detectors import load, shipped
from facedet_torch.devices import choose_device, describe
from facedet_torch.errors import InputError, check_choice
from facedet_torch.evaluation.differences import Difference, difference_tables
from facedet_torch.evaluation.face_or_not import lesson
from facedet_torch.evaluation.face_or_not import report as sections
from facedet_torch.evaluation.face_or_not.metrics import ScanSettings, Trial, check_one_face
from facedet_torch.evaluation.page import Section, write_page
from facedet_torch.evaluation.results import Result
from facedet_torch.rows import write_csv
from facedet_torch.settings import between, checked, from_settings
from facedet_torch.structures import Dataset
from facedet_torch.windows.preprocessing import PREPROCESSINGS

SHIPPED_DATA = {"faces": "cuhk_points", "scenes": "negatives/train"}
PAPER = ("euclidean", "correlation", "pca", "snow", "gradient", "gabor")
SceneSide = Annotated[int, between(120, 10_000)]


def _papers_first(name: str) -> int:
    return PAPER.index(name) if name in PAPER else len(PAPER)


class Comparison:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = settings
        self.device = choose_device(settings["device"])
        self.protocol = from_settings(ScanSettings, settings["protocol"])
        chosen = (
            settings["models"] if settings["models"] is not None else sorted(classifiers.names(), key=_papers_first)
        )
        self.models = list(dict.fromkeys(map(str, as_list(chosen))))
        if not self.models:
            raise InputError("give at least one model")
        self.files = {name: self._open_file(name) for name in self.models if name not in classifiers.names()}
        for name in self.models:
            if name in self.files:
                continue
            if name not in settings:
                raise InputError(f"the classifier {name} has no conf/model/{name}.yaml")
            Bootstrap.of(settings[name], self.device, 0)  # a bad setting should not wait for the other models' runs
        root = settings["data_root"]
        test = dict(settings["test"])
        self.scenes = dataset_from(test.pop("scenes"), root, format="negatives")
        self.subsets = {name: self._subset(name, source) for name, source in test.items() if source is not None}
        if not self.subsets:
            raise InputError("give at least one test subset")
        self.sweep: dict[str, tuple[str, int]] = {}  # a label's model and number of training faces

    @cached_property
    def training_sets(self) -> tuple[Dataset, Dataset]:
        root, train = self.settings["data_root"], self.settings["train"]
        return dataset_from(train["faces"], root), dataset_from(train["scenes"], root, format="negatives")

    def run(self, folder: Path) -> None:
        trials = [
            Trial(detector, self.protocol, label).run(self.subsets, self.scenes)
            for name in self.models
            for label, detector in self._variants(name)
        ]
        results = [row for trial in trials for row in trial.results(self.subsets)]
        write_csv(folder / "results.csv", Result._fields, results + _window_results(trials))
        write_csv(
            folder / "curves.csv",
            ["model", "dataset", "subset", "fa", "cd"],
            (
                (trial.label, self.subsets[subset].name, subset, *point)
                for trial in trials
                for subset, curve in trial.curves.items()
                for point in zip(*curve.points(), strict=True)
            ),
        )
        pairs = list(lesson.paired_differences(trials, self.subsets))
        write_csv(folder / "differences.csv", Difference._fields, pairs)
        speeds = ((trial.label, trial.windows, round(trial.windows / trial.seconds)) for trial in trials)
        write_csv(folder / "speed.csv", ["model", "windows", "windows_per_second"], speeds)
        print(*sections.rate_tables(trials, results), sections.speed_table(trials), sep="\n")
        print(f"Report: {self._report(folder, trials, results, pairs)}")

    def _open_file(self, name: str) -> SlidingWindow:
        if not Path(name).suffix and not Path(name).is_file():
            check_choice("window classifier", name, classifiers.names())
        if not isinstance(detector := load(name, self.device), SlidingWindow):
            raise InputError(f"{name} scans no windows; compare it with experiment=unconstrained")
        return detector

    def _subset(self, name: str, source: Any) -> Dataset:
        dataset = dataset_from(source, self.settings["data_root"])
        if any(name in sample.tags for sample in dataset.samples):  # one set, such as AR, may hold them all
            dataset = replace(dataset, samples=[s for s in dataset.samples if name in s.tags and s.tags[name].any()])
        if not dataset.samples:
            raise InputError(
                f"{dataset.name} has no labelled image of the subset {name}; label some, or set test.{name}=null"
            )
        for sample in dataset.samples:
            check_one_face(sample)
        staging = self.settings["staging"]
        if dataset.name not in as_list(staging["sets"]):
            return dataset
        for side in ("width", "height"):
            checked(f"staging.{side}", staging[side], SceneSide)
        placed = place_in_scenes(dataset, self.scenes, staging["width"], staging["height"], self.settings["seed"])
        return replace(placed, caveat=f"{dataset.caveat} The {dataset.name} portraits are placed in face-free scenes.")

    def _variants(self, name: str) -> Iterator[tuple[str, SlidingWindow]]:
        if name in self.files:
            yield name, self.files[name]
        elif self.settings["vary"] == "preprocessing":
            for template in PREPROCESSINGS:
                trained = self._train(self.settings[name] | {"template_preprocessing": template})
                for test in PREPROCESSINGS if name in self.settings["crossed"] else [template]:
                    detector = copy.copy(trained)
                    detector.scan_with(test)
                    yield f"{name}[template={template} test={test}]", detector
        elif self.settings["vary"] == "faces":
            yield from self._by_training_size(name)
        else:
            yield name, self._open_file(name) if self._is_shipped(name) else self._train(self.settings[name])

    def _by_training_size(self, name: str) -> Iterator[tuple[str, SlidingWindow]]:
        for changes in self.settings["alternatives"].get(name, [{}]):
            model = self.settings[name] | changes
            family = " ".join([name, *(f"{key}={value}" for key, value in changes.items())])
            used = 0
            for count in sorted(as_list(self.settings["face_counts"])):
                bootstrap = Bootstrap.of(
                    model | {"training": model["training"] | {"faces": count}}, self.device, self.settings["seed"]
                )
                detector = bootstrap.train(*self.training_sets)
                if bootstrap.portraits > used:  # the set may be smaller than the counts
                    used = bootstrap.portraits
                    self.sweep[f"{family}[faces={used}]"] = family, used
                    yield f"{family}[faces={used}]", detector

    def _is_shipped(self, name: str) -> bool:
        """Whether the shipped weights are what training would give."""
        unchanged = self.settings[name] == model_settings()[name] and self.settings["train"] == SHIPPED_DATA
        return not self.settings["retrain"] and unchanged and name in shipped()

    def _train(self, model: dict[str, Any]) -> SlidingWindow:
        return Bootstrap.of(model, self.device, self.settings["seed"]).train(*self.training_sets)

    def _report(self, folder: Path, trials: list[Trial], results: list[Result], pairs: list[Difference]) -> Path:
        first = next(iter(self.subsets))
        windows = trials[0].negative_windows
        caveats = dict.fromkeys(itertools.chain(*(d.caveat.strip(" .").split(". ") for d in self.subsets.values())))
        search = f"{self.protocol.search} px round the face" if self.protocol.search else "whole images"
        facts = {
            "Trained on": "; ".join(dict.fromkeys(trial.detector.training_data for trial in trials)),
            "Tested on": "; ".join(f"{name}: {len(d.samples)} images of {d.name}" for name, d in self.subsets.items()),
            "False alarms": f"among {windows:,} windows of {len(self.scenes.samples)} face-free scenes",
            "Scan": f"{search}, windows from {self.protocol.min_size} px, steps of {self.protocol.step}/60 of a window",
            "Run": f"seed {self.settings['seed']}, {describe(self.device)}",
            "Bear in mind": " ".join(f"{caveat}." for caveat in caveats if caveat),
            "Method": "Hjelmås and Farup, A Comparison of Face/Non-Face Classifiers, who used XM2VTS and AR",
            "Credit": self.settings["credit"],
        }
        histories = {t.label: t.detector.history for t in trials if t.detector.history and not self.settings["vary"]}
        if self.sweep:
            chart = sections.rates_by_training_size(trials, self.sweep)
        elif self.settings["vary"] == "preprocessing":
            chart = sections.curves_by_preprocessing(trials)
        else:
            chart = sections.curves_by_subset(trials)
        last_variants = {trial.detector.name if self.settings["vary"] else trial.label: trial for trial in trials}
        shown = list(last_variants.values())
        return write_page(
            folder,
            self.settings["title"],
            lesson.headline(trials),
            {name: fact for name, fact in facts.items() if fact},
            [
                lesson.methods(trials),
                lesson.preprocessing(self.subsets),
                Section(
                    "Detections against false alarms",
                    sections.EXPLANATION,
                    [chart, *sections.rate_tables(trials, results)],
                ),
                Section(
                    "What the figures show", f"{sections.PAIRED} {lesson.occlusion(shown)}", difference_tables(pairs)
                ),
                sections.learned(trials),
                sections.heat_maps(shown, self.subsets[first].samples[0]),
                *([sections.learning_curves(histories)] if histories else []),
                *sections.mistakes(shown),
                Section(
                    "Speed", "Pyramid, preprocessing and scoring, without decoding.", [sections.speed_table(trials)]
                ),
            ],
        )


def _window_results(trials: list[Trial]) -> list[Result]:
    """The rates on single windows, after the last pass of training."""
    return [
        Result(trial.label, "windows", key.split()[0], key.partition(" ")[2].replace(" ", "_"), value)
        for trial in trials
        for point in trial.detector.history[-1:]
        for key, value in point.items()
        if key != "round"
    ]
