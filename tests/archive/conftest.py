import pytest
from jobs import CASCADE


@pytest.fixture
def photos(tmp_path, portrait):
    """Makes a folder of portraits, each of another size."""

    def make(count=5):
        (folder := tmp_path / "photos" / "box 1").mkdir(parents=True)
        for number in range(count):
            portrait.crop((0, 0, 300 - number % 80, 250 - number // 80)).save(folder / f"{number:04}.jpg")
        return folder

    return make


@pytest.fixture
def model():
    """A later option replaces these."""
    return CASCADE


@pytest.fixture
def command(command, model):
    return lambda name, *more: command(name, *[*model, "--device", "cpu"] * (name == "detect"), *more)


@pytest.fixture
def detect(command):
    return lambda *more: command("detect", "photos", "--out", "faces.jsonl", *more)
