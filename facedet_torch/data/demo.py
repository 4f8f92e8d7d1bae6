"""The small set inside the package. `demo_set/README.md` has its credits."""

from dataclasses import replace
from pathlib import Path

from facedet_torch.data import open_dataset
from facedet_torch.data.staging import with_occlusion
from facedet_torch.errors import check_choice
from facedet_torch.structures import Dataset

ROOT = Path(__file__).parent / "demo_set"
PARTS = ("train", "easy", "sunglasses", "scarf", "train_scenes", "test_scenes")


def open_demo(part: str) -> Dataset:
    """Every fourth person, and every second scene, is kept for testing."""
    check_choice("part of the demo set", part, PARTS)
    if part.endswith("scenes"):
        scenes = open_dataset(ROOT / "scenes", "negatives", name="demo")
        return replace(scenes, samples=scenes.samples[part == "test_scenes" :: 2])
    faces = open_dataset(ROOT / "faces", name="demo")
    chosen = [sample for sample in faces.samples if (int(sample.name[1:3]) % 4 != 0) == (part == "train")]
    faces = replace(faces, samples=chosen)
    if part in ("train", "easy"):
        return faces
    return replace(with_occlusion(faces, part), caveat="The demo's sunglasses and scarves are drawn on the portraits.")
