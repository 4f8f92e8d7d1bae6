"""Whole processes: their time from start to exit, and their peak memory."""

import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from facedet_torch.data.demo import ROOT
from facedet_torch.detectors.peers import YUNET_FILE

# A child starts with its parent's peak memory, so a small process stands between.
MEASURED = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
PLAIN_LOOP = """
import json, pathlib, sys, cv2
network = cv2.FaceDetectorYN.create(sys.argv[2], "", (320, 320), 0.6, 0.45)
for path in sorted(pathlib.Path(sys.argv[1]).rglob("*.jpg")):
    image = cv2.imread(str(path))
    network.setInputSize(image.shape[1::-1])
    faces = network.detect(image)[1]
    print(json.dumps([str(path), [] if faces is None else faces.tolist()]))
"""


@pytest.fixture
def process(timed, benchmark, tmp_path):
    def run(arguments, group, label, amount=1, unit="runs", rival=False, rounds=1):
        def work():
            shutil.rmtree(tmp_path / "run", ignore_errors=True)
            (tmp_path / "run").mkdir()
            command = [sys.executable, "-c", MEASURED, sys.executable, *map(str, arguments)]
            peak = int(subprocess.run(command, cwd=tmp_path / "run", check=True, stdout=subprocess.PIPE).stdout)
            benchmark.extra_info["peak_mib"] = peak // (2**20 if sys.platform == "darwin" else 2**10)

        timed(work, group, label, amount, unit, rival, rounds, warm=rounds > 1)

    return run


def facedet(command, device, *arguments):
    return ["-m", f"facedet_torch.{command}", *arguments, f"{'--' * (command == 'detect')}device={device}"]


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory, photo):
    """A folder of JPEGs between two sizes: links to 250 different ones."""

    def make(count, smallest, largest):
        root, draw = tmp_path_factory.mktemp("photos"), random.Random(0)
        for number in range(count):
            (path := root / str(number // 250) / f"{number % 250}.jpg").parent.mkdir(exist_ok=True)
            if number < 250:
                Image.fromarray(photo(*map(draw.randint, smallest, largest))).save(path, quality=90)
            else:
                path.hardlink_to(root / "0" / path.name)
        return root

    return make


@pytest.fixture(scope="module")
def rows(request, folder_of, device, tmp_path_factory):
    """Those of so many photos."""
    path = tmp_path_factory.mktemp("rows") / "faces.jsonl"
    arguments = facedet("detect", device, folder_of(request.param, (480, 360), (1200, 900)), "--out", path)
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return path


def test_import_torch(process):
    process(["-c", "import torch"], "cold start", "import torch", rival=True, rounds=5)


def test_one_photo(process, fcn, device):
    process(
        facedet("detect", device, "--model", fcn, ROOT / "astronaut.jpg"),
        "cold start",
        "facedet detect photo.jpg",
        rounds=5,
    )


def test_photos(process, fcn, folder_of, device):
    folder = folder_of(2000, (480, 360), (1200, 900))
    process(
        facedet("detect", device, "--model", fcn, folder, "--out", "faces.jsonl"),
        "2,000 photos",
        "facedet detect",
        2000,
        "images",
    )


def test_photos_in_a_plain_loop(process, folder_of, request):
    pytest.importorskip("cv2")
    if not (yunet := Path(request.config.getoption("--peers-root"), YUNET_FILE).absolute()).is_file():
        pytest.skip(f"no {yunet}")
    folder = folder_of(2000, (480, 360), (1200, 900))
    process(["-c", PLAIN_LOOP, folder, yunet], "2,000 photos", "cv2.imread and YuNet", 2000, "images", rival=True)


@pytest.mark.parametrize("count", [5000, 50_000])
def test_many_small_files(process, fcn, folder_of, device, count):
    folder = folder_of(count, (64, 64), (320, 240))
    process(
        facedet("detect", device, "--model", fcn, folder, "--out", "faces.jsonl"),
        "small files",
        f"{count:,} files",
        count,
        "images",
    )


@pytest.mark.parametrize("output", ["--csv=faces.csv", "--xmp=xmp", "--crops=crops", "--sheet=review"])
@pytest.mark.parametrize("rows", [20, 2000], indirect=True)
def test_export(process, rows, output):
    count = len(rows.read_bytes().splitlines())
    arguments = ["-m", "facedet_torch.export", rows, output]
    process(arguments, f"export {count:,} photos", output.partition("=")[0], count, "images")


def test_a_poster(process, fcn, photo, device, tmp_path):
    poster = Image.new("RGB", (14_032, 19_866), "ivory")
    poster.paste(Image.fromarray(photo(4000, 4000)), (5000, 5000))
    poster.save(tmp_path / "poster.tif")
    del poster
    process(
        facedet("detect", device, "--model", fcn, tmp_path / "poster.tif"), "a 279-megapixel TIFF", "facedet detect"
    )
    (tmp_path / "poster.tif").unlink()


def test_the_demo(process, device):
    process(facedet("evaluate", device), "evaluate", "the demo")


@pytest.mark.parametrize("model", ["pca", "snow"])
def test_training_on_the_demo_set(process, device, model):
    process(facedet("train", device, f"model={model}"), "train", f"{model}, demo set")
