"""`python benchmarks/robustness.py DATA_ROOT MODEL…`: accuracy on altered test pictures, and false faces on cloth."""

import sys
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from PIL import Image

import facedet_torch as fd
from facedet_torch.boxes import centres, iou, longer_side, sides
from facedet_torch.data import open_dataset
from facedet_torch.evaluation.unconstrained.ranking import Ranking
from facedet_torch.images import sample_pixels, to_pillow

SIDE = 640  # pixels: each scene's longer one
CLEAR_SIZE = 30  # pixels
BLUR = 19  # pixels
ANGLES = 30, 45, 60, 90, 135, 180, 225, 270, 315
EYE_ERROR = 0.25  # of the eye distance, within which an eye is right
CLOTH_PERIODS = 10, 16, 24, 36, 54, 80  # pixels
LARGE_SIZE = 48  # pixels


def scenes(root):
    """WIDER's validation pictures with the boxes of their clear faces."""
    for sample in open_dataset(root / "wider").samples:
        image = to_pillow(sample_pixels(sample)).convert("RGB")
        scale = SIDE / max(image.size)
        boxes = sample.boxes * scale
        is_clear = (sides(boxes).amin(1) >= CLEAR_SIZE) & ~sample.ignored
        for flaw in ("blur", "occlusion", "pose", "illumination"):
            is_clear &= ~sample.tags[flaw]
        if is_clear.any():
            yield image.resize((round(image.width * scale), round(image.height * scale))), boxes[is_clear]


def turned(image, points, degrees):
    """Anticlockwise, with (..., 2) points."""
    result = image.rotate(degrees, Image.Resampling.BICUBIC, expand=True, fillcolor="grey")
    turn = torch.polar(torch.ones(()), torch.tensor(-float(degrees)).deg2rad())
    offsets = torch.view_as_complex(points - torch.tensor(image.size) / 2) * turn
    return result, torch.view_as_real(offsets) + torch.tensor(result.size) / 2


def found_turned(detector, image, boxes, degrees):
    """A turned face has no one right box, so a hit is one near its centre, and within a factor of two of its size."""
    image, middles = turned(image, centres(boxes), degrees)
    found, sizes = detector(image).boxes, longer_side(boxes)[:, None]
    is_near = torch.cdist(middles, centres(found)) < 0.3 * sizes
    return (is_near & ((longer_side(found) / sizes).log2().abs() < 1)).any(1)


def found_altered(detector, image, boxes, alter):
    found = detector(alter(fd.images.as_pixels(image) / 255))
    return (iou(boxes[:, None], found.boxes) > 0.5).any(1)


def has_right_eyes(detector, sample, degrees):
    image, eyes = turned(to_pillow(sample_pixels(sample)), sample.eyes[0], degrees)
    found = detector(image)
    return len(found) > 0 and bool(
        (found.landmarks[0, :2] - eyes).norm(dim=1).max() < EYE_ERROR * eyes.diff(dim=0).norm()
    )


def cloths(root):
    """Dotted, checked and printed, none by the code that draws training's. A print repeats a face-free test photo."""
    random = torch.Generator().manual_seed(0)
    y, x = torch.meshgrid(torch.arange(480), torch.arange(640), indexing="ij")
    photos = open_dataset(root / "colour_negatives" / "test", format="negatives").samples
    for period, photo in zip(CLOTH_PERIODS * 5, photos[::10], strict=False):
        ink, ground = torch.randint(256, (2, 3, 1, 1), generator=random, dtype=torch.uint8)
        is_dot = torch.hypot(x % period - period / 2, y % period - period / 2) < period / 4
        yield torch.where(is_dot, ink, ground)
        yield torch.where((x // period + y // period) % 2 == 0, ink, ground)
        (motif,) = F.interpolate(sample_pixels(photo)[None], period, mode="bilinear", antialias=True)
        yield motif[:, y % period, x % period]


def large_faces_ap(detector, dataset, min_size):
    """Of the faces of LARGE_SIZE and more. Smaller detections are dropped, where `min_size` has not done so."""
    found = [detector(sample_pixels(sample), detector.lowest_threshold, min_size) for sample in dataset.samples]
    ranking = Ranking.of(dataset, [faces[longer_side(faces.boxes) >= LARGE_SIZE] for faces in found])
    sizes = torch.cat([longer_side(sample.boxes) for sample in dataset.samples])
    return ranking.within((sizes >= LARGE_SIZE).numpy()).average_precision()


ALTERATIONS = {
    "unchanged": lambda pixels: pixels,
    f"{BLUR} px of motion blur": lambda pixels: F.avg_pool2d(pixels, (1, BLUR), 1, (0, BLUR // 2), False, False),
    "an eighth of the contrast": lambda pixels: 0.5 + (pixels - 0.5) / 8,
    "as a negative": lambda pixels: 1 - pixels,
}

if __name__ == "__main__":
    root, *names = sys.argv[1:]
    pictures = list(scenes(Path(root)))
    portraits = open_dataset(Path(root, "bioid")).samples[::4]
    trials = {label: partial(found_altered, alter=alter) for label, alter in ALTERATIONS.items()}
    trials |= {f"turned by {degrees}°": partial(found_turned, degrees=degrees) for degrees in (0, *ANGLES)}
    print(f"{sum(len(boxes) for _, boxes in pictures)} faces in {len(pictures)} scenes; {len(portraits)} portraits")
    for name in names:
        detector = fd.load(name, "cpu")
        for label, trial in trials.items():
            hits = torch.cat([trial(detector, *picture) for picture in pictures])
            print(f"{name}, recall, {label}: {hits.float().mean():.3f}")
        right = [has_right_eyes(detector, sample, degrees) for sample in portraits for degrees in ANGLES]
        print(f"{name}, turned portraits with both eyes right: {sum(right) / len(right):.3f}")
        fooled = [len(detector(cloth)) > 0 for cloth in cloths(Path(root))]
        print(f"{name}, cloths with a false face: {sum(fooled)} of {len(fooled)}")
        for min_size in (None, LARGE_SIZE):
            ap = large_faces_ap(detector, open_dataset(Path(root, "wider")), min_size)
            print(f"{name}, AP from {LARGE_SIZE} px, min_size={min_size}: {ap:.3f}")
