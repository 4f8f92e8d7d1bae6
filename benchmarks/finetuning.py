"""`python benchmarks/finetuning.py DATA_ROOT MODEL`: what fine-tuning on photographic negatives gains and costs."""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from facedet_torch.boxes import sides
from facedet_torch.data import open_dataset
from facedet_torch.evaluate import compare
from facedet_torch.images import sample_pixels, to_pillow
from facedet_torch.rows import write_csv

TRAINING_SCENES = 40
TEST_SCENES = 90


def write_negatives(dataset, count, folder):
    """Evenly spaced scenes of the set, with boxes only."""
    folder.mkdir()
    rows = []
    for number, sample in enumerate(dataset.samples[:: len(dataset.samples) // count][:count]):
        to_pillow(255 - sample_pixels(sample)).save(folder / f"{number}.png")
        has_area = (sides(sample.boxes) > 0).all(1)
        faces = zip(sample.boxes[has_area].tolist(), sample.ignored[has_area].tolist(), strict=True)
        rows += [[f"{number}.png", *box, int(is_ignored)] for box, is_ignored in faces]
    write_csv(folder / "labels.csv", ["image", "x1", "y1", "x2", "y2", "ignore"], rows)


def tuned(model, folder, name, *settings):
    out, start = folder / f"{name}.safetensors", time.monotonic()
    given = f"model={model}", f"faces={folder / 'training'}", f"out={out}", "device=cpu", *settings
    subprocess.run([sys.executable, "-m", "facedet_torch.train", *given], cwd=folder, check=True)
    print(f"{name}: {time.monotonic() - start:.0f} s")
    return str(out)


if __name__ == "__main__":
    root, model = Path(sys.argv[1]).absolute(), sys.argv[2]
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_negatives(open_dataset(root / "wider", split="train"), TRAINING_SCENES, folder / "training")
        write_negatives(open_dataset(root / "wider"), TEST_SCENES, folder / "inverted")
        models = {
            model: model,
            "tuned": tuned(model, folder, "tuned"),
            "tuned with data_root": tuned(model, folder, "mixed", f"data_root={root}"),
        }
        for row in compare(models, [folder / "inverted", root / "wider", root / "bioid"], folder / "report"):
            if row.metric in ("ap", "eye_error") and row.subset in ("all", "easy", "medium", "hard"):
                print(f"{row.model}, {row.dataset}, {row.subset} {row.metric}: {row.value:.3f}")
