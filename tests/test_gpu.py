"""On the pretend GPU: starting on any card, waiting little, and running out of memory."""

import copy
import os
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from pretend_gpu import DeviceMistake, card
from torch.utils._pytree import tree_leaves

import facedet_torch as fd
from facedet_torch import devices, jit
from facedet_torch.archive import cluster
from facedet_torch.archive.messages import Found, Lost, Options, Setup, Task
from facedet_torch.archive.scanner import Scanner
from facedet_torch.data.annotations import make_sample
from facedet_torch.fcn import backend, reference
from facedet_torch.fcn.detector import FCN
from facedet_torch.fcn.network import Network
from facedet_torch.fcn.training import trainer
from facedet_torch.fcn.training.graphs import Graphed, Recording
from facedet_torch.settings import model_defaults
from facedet_torch.structures import Dataset

pytestmark = pytest.mark.pretend
DEVICE = os.environ.get("PRETEND_GPU", "")
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
on_cuda = pytest.mark.skipif("cuda" not in DEVICE, reason="MPS has no transfer that does not wait, and no Triton")
plain = pytest.mark.skipif(INTERPRETED, reason="slow in the interpreter")


@pytest.fixture(autouse=True)
def new_card():
    def forget():
        for remembered in (jit._on_cuda, backend.choose_backend, devices._best_device):
            remembered.cache_clear()

    before = card.capability, card.capacity, card.has_kernels
    forget()
    yield
    card.capability, card.capacity, card.has_kernels = before
    forget()


@pytest.fixture
def head(astronaut):
    return astronaut[:, 30:200:2, 140:310:2]


def counted(work):
    """Waits and launches, once it has been set up."""
    work()
    card.reset()
    work()
    return list(card.waits), card.launches


def assert_same(found, expected):
    assert len(expected) and found.boxes.device.type in DEVICE
    torch.testing.assert_close(vars(found.cpu()), vars(expected), rtol=1e-4, atol=0.01)


@plain
def test_a_planted_mistake_is_found(head, monkeypatch):
    monkeypatch.setattr(reference, "_patch_starts", lambda pixels: torch.arange(0, pixels.shape[3], 4))
    with pytest.raises(DeviceMistake):
        fd.load(device=DEVICE)([head, head[:, 1:]])


@on_cuda
def test_fcn_waits_once_and_mixed_sizes_share_launches(astronaut):
    if INTERPRETED:  # the fewest layers are also the hardest case for the ratio of launches
        detector, height, width = FCN(Network([16] * 4, [0] * 4, [1, 1])).eval().to(DEVICE), 8, 8
    else:
        detector, height, width = fd.load(device=DEVICE), 400, 440
    images = [astronaut[:, : height + 3 * n, : width + n] for n in range(16)]
    (waits, launches), (mixed_waits, mixed_launches) = (
        counted(lambda: detector(images[0])),
        counted(lambda: detector(images)),
    )
    assert len(waits) == len(mixed_waits) == 1, mixed_waits
    assert mixed_launches <= 3 * launches


@on_cuda
@pytest.mark.parametrize("name", ["euclidean", "snow", "gradient", "gabor", "svm", "adaboost", "cnn"])
def test_a_classifiers_waits_do_not_grow(name, astronaut):
    detector = fd.load(name, DEVICE)
    if INTERPRETED and name not in ("euclidean", "adaboost"):
        pytest.skip("slow in the interpreter")
    sides = (60, 73) if INTERPRETED else (80, 200)
    small, large = (counted(lambda s=side: detector(astronaut[:, :s, :s], min_size=60))[0] for side in sides)
    stages = 6 if name == "adaboost" and not INTERPRETED else 0  # plain torch lists the survivors of each
    assert len(small) == len(large) <= 1 + stages, large


@on_cuda
@pytest.mark.skipif(not INTERPRETED, reason="plain torch resamples each level apart")
def test_a_classifiers_images_share_launches(astronaut):
    detector, images = fd.load("euclidean", DEVICE), [astronaut[:, : 20 + n % 2, n : 20 + n + n % 3] for n in range(16)]
    (_, launches), (waits, mixed_launches) = counted(lambda: detector(images[0])), counted(lambda: detector(images))
    assert len(waits) == 1 and mixed_launches <= 2 * launches


@plain
@pytest.mark.parametrize("name", ["perceptron", "gabor"])
def test_a_collage_gives_what_each_image_does_alone(name, astronaut, monkeypatch):
    """A grey one, one below the window's size, and a second collage. Gabor's context lies past the images' edges."""
    monkeypatch.setattr("facedet_torch.windows.collages.BYTES_A_PIXEL", devices.GPU_BUDGET // 30_000)
    face = astronaut[:, 30:200:2, 140:310:2]
    images = [face, face[:1, 5:, 3:], face[:, :9], astronaut[:, :240:2, 100:360:2], face[:, :70]]
    options = {"threshold": -1e3, "min_size": 60, "max_faces": 2}
    expected = fd.load(name, "cpu")(images, **options)
    for found, alone in zip(fd.load(name, DEVICE)(images, **options), expected, strict=True):
        torch.testing.assert_close(vars(found.cpu()), vars(alone), rtol=1e-4, atol=0.01)
    assert [len(faces) > 0 for faces in expected] == [True, True, False, True, True]


@on_cuda
@plain
@pytest.mark.parametrize("name", ["fcn", "perceptron"])
def test_images_with_passes_of_their_own_share_a_wait(name, head, monkeypatch):
    monkeypatch.setattr("facedet_torch.fcn.sheets.LARGE", 100 * 80)
    monkeypatch.setattr("facedet_torch.windows.collages.BYTES_A_PIXEL", devices.GPU_BUDGET)
    detector, images = fd.load(name, DEVICE), [head[:, :, : 85 - 3 * n] for n in range(5)]
    waits, _ = counted(lambda: detector(images))
    assert len(waits) == 1
    for found, expected in zip(detector(images), fd.load(name, "cpu")(images), strict=True):
        assert_same(found, expected)


@plain
@pytest.mark.parametrize("name", ["fcn", "fcn-large"])
def test_a_pass_keeps_to_its_budget(name, astronaut):
    detector, image, budget = fd.load(name, DEVICE), astronaut.repeat(1, 3, 3).to(DEVICE), 2**26
    search = detector.search()
    card.capacity = card.used + budget
    work = partial(detector._find, reference, search, 0.0, [image])
    assert len(devices.within_memory(work, detector.device, 0, budget, budget).counts) == 1


@plain
def test_a_crowd_past_the_room_loses_no_face(astronaut, monkeypatch):
    monkeypatch.setattr("facedet_torch.fcn.sheets.LEAST_ROOM", 2)
    monkeypatch.setattr("facedet_torch.classifiers.sliding.LEAST_ROOM", 2)
    crowd = astronaut[:, 40:190:6, 160:290:6].repeat(1, 8, 8)
    for name, options in (("fcn", {}), ("perceptron", {"threshold": -1e9})):
        found, expected = (fd.load(name, device)(crowd, **options).cpu() for device in (DEVICE, "cpu"))
        assert len(found) == len(expected) >= 50
        torch.testing.assert_close(
            found.scores, expected.scores, rtol=0, atol=2e-4 * float(expected.scores.abs().max())
        )


@on_cuda
@pytest.mark.parametrize("fault", ["an old card", "no Python.h", "a wrong result"])
def test_auto_falls_back_to_plain_torch_and_says_so_once(fault, head, monkeypatch):
    def fail(_):
        raise RuntimeError("fatal error: Python.h: No such file or directory")

    card.capability = (7, 5) if fault == "an old card" else (9, 0)
    pytest.importorskip("triton")
    monkeypatch.setattr("facedet_torch.jit.probe.agrees_with_torch", fail if "Python" in fault else lambda _: False)
    with warnings.catch_warnings(record=True, action="always") as said:
        for _ in range(2):
            assert_same(fd.load(device=DEVICE)(head), fd.load(device="cpu")(head))
        fd.load("pca", DEVICE)(head, min_size=60)
    assert ["plain torch" in str(warning.message) for warning in said] == [True]
    with pytest.raises(fd.InputError, match="cannot run"):
        fd.load(device=DEVICE, backend="fused")(head)


@on_cuda
def test_a_card_that_torch_has_no_kernels_for(head):
    card.has_kernels = False
    with pytest.warns(UserWarning, match="uses the CPU.*no kernel image"):
        assert fd.load().device.type == "cpu" and len(fd.load()(head)) == 1
    with pytest.raises(fd.InputError, match="no kernel image"):
        fd.load(device=DEVICE)


@plain
@pytest.mark.parametrize(
    ("name", "options", "room"),
    [("fcn", {}, 2**25), ("cnn", {"min_size": 40}, 2**23), ("snow", {"min_size": 80}, 2**23)],
)
def test_running_out_of_memory(name, options, room, astronaut):
    image = astronaut.repeat(1, 3, 3) if name == "fcn" else astronaut
    detector = fd.load(name, DEVICE)
    card.capacity = card.used + room
    found, expected = detector(image, **options).cpu(), fd.load(name, "cpu")(image, **options)
    assert len(found) == len(expected) > 0
    torch.testing.assert_close(found.boxes.sum(0), expected.boxes.sum(0), rtol=0, atol=0.1)
    card.capacity = card.used
    with pytest.raises(torch.OutOfMemoryError):
        detector(image, **options)


@plain
def test_training_fits_its_pictures_to_the_card(astronaut, monkeypatch):
    monkeypatch.setattr(trainer, "LEAST_POOL", 2**20)
    monkeypatch.setattr(trainer, "TURN_STEPS", 2)
    photos = [make_sample(str(n), lambda: astronaut, torch.tensor([[180.0, 60, 270, 176]])) for n in range(30)]
    small = {"steps": 4, "batch": 2, "crop": 64, "patterns": 2}
    settings = trainer.TrainingSettings(**model_defaults("fcn")["from_scratch"] | small)
    network = Network([16] * 4, [0] * 4, [1, 1, 1])
    learner = trainer.Trainer(copy.deepcopy(network), settings, torch.device(DEVICE))
    card.capacity = card.used + 2**24  # half of what the pictures take
    learner.train([Dataset("photos", photos)], None)
    assert learner.step == 4 and learner.part_count > 2 and not learner.is_compiled
    assert not torch.equal(learner.network.units[0].conv.weight.cpu(), network.units[0].conv.weight)


@on_cuda
@plain
def test_a_training_step_is_recorded_once_and_never_waits(astronaut, monkeypatch):
    """A wait would break a real recording. Here a replay does the work again, on the recorded tensors."""
    photos = [make_sample("photo", lambda: astronaut, torch.tensor([[180.0, 60, 270, 176]]))]
    settings = trainer.TrainingSettings(**model_defaults("fcn")["from_scratch"] | {"batch": 9, "crop": 64})
    pupil, teacher = (Network([16] * 4, [0] * 4, [1, 1, 1]) for _ in range(2))
    learner = trainer.Trainer(pupil, settings, torch.device(DEVICE), teacher=teacher)
    pool = learner._pool((photos, [1]))
    learner.is_compiled = True  # which pads the batches
    work = partial(learner._gradients, pool)

    def recorded(_, sent):
        result = work(sent)
        return Recording(tree_leaves(sent), lambda: result.copy_(work(sent)), result)

    monkeypatch.setattr(Graphed, "_recorded", recorded)
    unrecorded, graphed = (Graphed(work, learner.device, records) for records in (False, True))
    for step in range(6):
        batches = learner._draw(pool, step)
        torch.testing.assert_close(graphed(batches).cpu(), unrecorded(batches).cpu())
    assert 1 <= len(graphed.recordings) <= 2 and not unrecorded.recordings
    sent = graphed._sent(batches)
    assert counted(lambda: learner._losses(pool, sent).sum().backward())[0] == []


@plain
def test_threads_decode_together_and_share_the_card(portrait, tmp_path, monkeypatch):
    """The first file's detection lasts until the others are decoded, which only other threads can do."""
    scanner = Scanner.prepare(Setup("fcn", DEVICE, None, 4), Options(None, None, None, None, False, 1, 200))
    batches, find = [], Scanner._find

    def slowly(self, group, *more):
        batches.append(len(group))
        while len(self.waiting) < 6 and len(batches) == 1:
            threading.Event().wait(0.01)
        return find(self, group, *more)

    monkeypatch.setattr(Scanner, "_find", slowly)
    for number in range(6):
        portrait.crop((0, 0, 300 - number, 250)).save(tmp_path / f"{number}.png")
    with ThreadPoolExecutor(6) as threads:
        scans = threads.map(lambda n: sum(scanner.scan([Task(n, str(tmp_path / f"{n}.png"))]), []), range(6))
        found = [event.row for events in scans for event in events if isinstance(event, Found)]
    assert [(row["width"], len(row["faces"])) for row in found] == [(300 - n, 1) for n in range(6)]
    assert len(batches) <= 2 and sum(batches) == 6


@plain
def test_a_ray_worker_forgets_the_page_that_failed(portrait, tmp_path, monkeypatch):
    stored = Scanner.prepare(Setup("fcn", "cpu", None, 1), Options(None, None, None, None, False, 1, 200))
    monkeypatch.setattr(cluster, "require", lambda *_: SimpleNamespace(get=copy.deepcopy))
    monkeypatch.setattr(cluster, "_installed", {})
    find = Scanner._find

    def failing_on_wide_pages(self, group, *more):
        if any(decoded.row["width"] > 200 for decoded in group):
            raise torch.OutOfMemoryError
        return find(self, group, *more)

    monkeypatch.setattr(Scanner, "_find", failing_on_wide_pages)
    are_lost = []
    for width in (200, 300, 200):
        portrait.crop((0, 0, width, 200)).save(path := tmp_path / "a.png")
        events = sum(cluster._scan_on_worker("job", [stored], DEVICE, [Task(0, str(path))]), [])
        are_lost.append(isinstance(events[-1], Lost))
    assert are_lost == [False, True, False]
