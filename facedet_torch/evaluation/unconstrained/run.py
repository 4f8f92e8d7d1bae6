"""The thesis's experiment: any detectors, on any labelled sets, whole and by hard subset."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from facedet_torch.config import as_list, dataset_from
from facedet_torch.detector import Detector
from facedet_torch.detectors.foreign import Function
from facedet_torch.devices import choose_device, describe
from facedet_torch.errors import InputError, check_choice
from facedet_torch.evaluation.differences import Difference, difference_tables
from facedet_torch.evaluation.page import Section, write_page
from facedet_torch.evaluation.results import LEAST_IMAGES, Result
from facedet_torch.evaluation.unconstrained import report
from facedet_torch.evaluation.unconstrained.entrants import entrants
from facedet_torch.evaluation.unconstrained.matching import MATCHERS
from facedet_torch.evaluation.unconstrained.metrics import paired_differences
from facedet_torch.evaluation.unconstrained.saved import ABOUT, read_detections
from facedet_torch.evaluation.unconstrained.subsets import subsets_of
from facedet_torch.images import sample_pixels
from facedet_torch.rows import json_line, make_row, write_csv
from facedet_torch.structures import Dataset

LEAD = "How each detector fares on each set, and on the faces that make detection hard."
FACTS = {
    "Thresholds": "AP and the curves use every threshold. The other measures use each model's default.",
    "Intervals": f"In small print: 95%, from resampling the images. Under {LEAST_IMAGES} are too few to judge.",
    "Differences": "Two models are scored on the same resamplings, so what is hard for both cancels out.",
    "Complex background": "Our own measure: the third of a set's images with most edges outside the faces.",
    "Face sizes": "Small is up to 32 px, and large is over 96 px.",
    "Bear in mind": "Results on part of a public set cannot be compared with published ones.",
}


class Benchmark:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = settings
        self.device = choose_device(settings["device"])
        self.datasets = list(self._datasets())
        names = [dataset.name for dataset in self.datasets]
        if len(set(names)) < len(names):
            raise InputError(f"two of the datasets {names} share a name; give one as {{path: …, name: …}}")
        chosen = None if settings["models"] is None else as_list(settings["models"])
        self.entrants = list(entrants(chosen, self.device, settings["peers_root"]))
        if not self.entrants:
            raise InputError("give at least one model")

    def run(self, folder: Path) -> list[Result]:
        results: list[Result] = []
        differences: list[Difference] = []
        points = []
        speeds = []
        sections: list[Section] = []
        for number, dataset in enumerate(self.datasets, 1):
            runs = []
            notes = []
            subsets = subsets_of(dataset)
            for label, source, threshold in self.entrants:
                if isinstance(source, Detector):
                    source = self._detect(source, threshold, dataset, folder / "detections" / label)
                run, missing = read_detections(source, label, dataset, threshold)
                runs.append(run)
                if missing:
                    notes.append(f"{label} has no row for {missing} images, which count as holding no detection.")
            own = [result for run in runs for result in run.results(subsets)]
            pairs = list(paired_differences(runs))
            print(
                report.summary_table(dataset.name, own),
                *difference_tables(pairs, report.shown_subsets(subsets)),
                *notes,
                sep="\n",
            )
            differences += pairs
            results += own
            if number == 1:
                sections += report.speed_section(runs)
            sections.append(report.dataset_section(number, runs, subsets, own, pairs, " ".join(notes)))
            speeds += [(run.model, dataset.name, len(dataset.samples) / run.seconds) for run in runs]
            for run in runs:
                for subset, kind, x, y in report.curves(run, subsets):
                    points += [
                        (run.model, dataset.name, subset, kind, *point)
                        for point in zip(x.tolist(), y.tolist(), strict=True)
                    ]
        write_csv(folder / "results.csv", Result._fields, results)
        write_csv(folder / "differences.csv", Difference._fields, differences)
        write_csv(folder / "curves.csv", ["model", "dataset", "subset", "curve", "x", "y"], points)
        write_csv(folder / "speed.csv", ["model", "dataset", "images_per_second"], speeds)
        facts = {"Run": f"{describe(self.device)}; peers and your own models get their images on the CPU"} | FACTS
        page = write_page(folder, self.settings["title"], LEAD, facts, sections)
        print(f"Report: {page}")
        return results

    def _datasets(self) -> Iterator[Dataset]:
        known = self.settings["known_datasets"]
        root = self.settings["data_root"]
        chosen = self.settings["datasets"]
        if chosen is None:
            if root is not None and not Path(root).expanduser().is_dir():
                raise InputError(f"data_root: no folder at {root}")
            chosen = [
                name for name, source in known.items() if root and (Path(root).expanduser() / source["path"]).is_dir()
            ]
        if not chosen:
            raise InputError(
                f"set data_root=DIR to a folder with some of {', '.join(known)}, or datasets=[PATH] to your own"
            )
        for source in as_list(chosen):
            dataset = dataset_from(known.get(source, source) if isinstance(source, str) else source, root)
            check_choice("rule", dataset.rule, MATCHERS)
            yield dataset

    def _detect(self, detector: Detector, threshold: float | None, dataset: Dataset, folder: Path) -> Path:
        threshold = detector.threshold if threshold is None else threshold
        folder.mkdir(parents=True, exist_ok=True)
        options = {
            "threshold": min(detector.lowest_threshold, threshold),
            "min_size": self.settings["min_size"],
        }
        blank = torch.zeros(3, 500, 500, dtype=torch.uint8)  # which someone's own model may not take
        detector(
            sample_pixels(dataset.samples[0]) if isinstance(detector, Function) else blank, min_size=100
        )  # warm-up
        limit = self.settings["max_faces"]
        seconds = 0.0
        with (folder / f"{dataset.name}.jsonl").open("wb") as file:
            for sample in tqdm(dataset.samples, f"{folder.name}: {dataset.name}", leave=False, disable=None):
                pixels = sample_pixels(sample)
                start = time.perf_counter()
                found = detector(pixels, **options, max_faces=limit).to("cpu")
                if len(found) == limit and found.scores[-1] > threshold:  # the limit is for doubtful ones
                    found = detector(pixels, threshold, self.settings["min_size"]).to("cpu")
                seconds += time.perf_counter() - start
                size = pixels.shape[2], pixels.shape[1]
                file.write(json_line(make_row(sample.file_name, sample.page, size, found.to_dicts())))
        earlier = json.loads((folder / ABOUT).read_bytes())["seconds"] if (folder / ABOUT).exists() else {}
        (folder / ABOUT).write_bytes(json_line({"threshold": threshold, "seconds": earlier | {dataset.name: seconds}}))
        return folder
