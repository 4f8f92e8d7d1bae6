"""Real processes: kills, crashes, hangs, a lack of memory or of disk, Ctrl-C, and Ray."""

import os
import random
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import pytest
from jobs import CASCADE, DETECT, line_count, rows
from PIL import Image
from videos import save_video

from facedet_torch.archive.cluster import slots

both_models = pytest.mark.parametrize("model", [[], CASCADE], ids=["fcn", "adaboost"])

# A decoder with three faults, by the width of the page; and one that a header can crash.
FAULTY = """
import os, resource, sys, time
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
if "--multiprocessing-fork" in sys.orig_argv:
    from facedet_torch.images import documents

    salvage, format_of = documents.Page.salvage, documents._format_of
    faults = {101: os.abort, 102: lambda: time.sleep(999), 103: lambda: os.kill(os.getpid(), 9)}
    documents.Page.salvage = lambda page, *more: faults.get(page.size[0], bool)() or salvage(page, *more)
    documents._format_of = lambda head: os.abort() if head == b"CRASH" else format_of(head)
"""


def wait_for_rows(process, path, count):
    while process.poll() is None and line_count(path) <= count:
        time.sleep(0.01)


@both_models
def test_killed_three_times_and_out_of_disk(detect, photos, model):
    photos(1600)
    detect()
    job, out = [*DETECT, *model, "photos", "--out", "killed.jsonl", "--workers", "1"], Path("killed.jsonl")
    for _ in range(3):
        before = line_count(out)
        with subprocess.Popen(job) as process:
            wait_for_rows(process, out, before)
            time.sleep(random.random() * 0.1)
            process.kill()
    full = subprocess.run(["bash", "-c", 'ulimit -f 100; exec "$@"', "-", *job], capture_output=True, text=True)
    assert full.returncode == 2 and full.stderr.count("\n") == 1 and line_count(out) < 1600
    assert subprocess.run(job[:-2]).returncode == 0 and out.read_bytes() == Path("faces.jsonl").read_bytes()


def test_one_run_gets_past_crashes_and_hangs(detect, photos, portrait, model):
    folder = photos(3)
    (folder / "0001.jpg").write_bytes(b"CRASH")
    faulty_pages = [Image.new("RGB", (width, 64)) for width in (101, 102, 103)]
    portrait.save(folder / "0001.tif", save_all=True, append_images=[*faulty_pages, portrait.copy()])
    Path("faulty").mkdir()
    Path("faulty/sitecustomize.py").write_text(FAULTY)
    job = [*DETECT, *model, "photos", "--out", "faces.jsonl", "--timeout", "4"]
    assert subprocess.run(job, env=os.environ | {"PYTHONPATH": Path("faulty").absolute()}).returncode == 1
    found = [(row["path"][-5:], row["page"], len(row["faces"])) for row in rows()]
    pages = [("1.tif", page, faces) for page, faces in enumerate([1, 0, 0, 0, 1])]
    assert found == [("0.jpg", 0, 1), ("1.jpg", 0, 0), *pages, ("2.jpg", 0, 1)]
    causes = [row["error"] for row in rows() if row["error"]]
    assert all(map(str.__contains__, causes, ["SIGABRT", "SIGABRT", "4 seconds", "out of memory"])) and len(causes) == 4
    assert "1 error" in detect()[1] and len(rows()) == 8  # with a sound decoder


def test_a_picture_that_fills_the_memory_gets_an_error_row(command, photos):
    Image.new("RGB", (12_000, 12_000)).save(photos(2) / "0000.tif", compression="zstd")
    # The limit is set once the detector is ready, since torch's builds differ so much in what they need.
    Path("tight").mkdir()
    Path("tight/sitecustomize.py").write_text(
        "import resource, sys\n"
        "if '--multiprocessing-fork' in sys.orig_argv:\n"
        "    from facedet_torch.archive.scanner import Scanner\n"
        "    prepare = Scanner.prepare\n"
        "    def limited(*arguments):\n"
        "        scanner = prepare(*arguments)\n"
        "        used = int(open('/proc/self/statm').read().split()[0]) * resource.getpagesize()\n"
        "        resource.setrlimit(resource.RLIMIT_AS, (used + 550 * 2**20,) * 2)\n"
        "        return scanner\n"
        "    Scanner.prepare = limited\n"
    )
    if not Path("/proc/self/statm").exists():
        pytest.skip("needs Linux")
    environment = os.environ | {"PYTHONPATH": Path("tight").absolute()}
    job = subprocess.run([*DETECT, "photos", "--out", "faces.jsonl"], env=environment, capture_output=True, text=True)
    first, huge, last = rows()
    assert job.returncode == 1 and "Traceback" not in job.stderr
    assert "out of memory" in huge["error"] and len(first["faces"]) == len(last["faces"]) == 1


def test_ctrl_c_keeps_a_videos_frames(command, portrait):
    save_video("long.mp4", [portrait] * 1500)
    job = [*DETECT, "long.mp4", "--out", "faces.jsonl", "--workers", "1"]
    with subprocess.Popen(job, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        wait_for_rows(process, "faces.jsonl", 0)
        os.killpg(process.pid, signal.SIGINT)
        assert process.stderr.read().count("\n") == 1 and process.wait() == 130
    kept = Path("faces.jsonl").read_bytes()
    assert 0 < kept.count(b"\n") < 1500
    assert subprocess.run(job).returncode == 0 and Path("faces.jsonl").read_bytes().startswith(kept)
    assert [row["page"] for row in rows()] == list(range(1500))


def test_a_reader_that_leaves_early_gets_silence(command, photos):
    photos(3)
    with subprocess.Popen([*DETECT, "photos"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b"" and process.wait() == 141


def test_a_bad_model_is_one_line(command, astronaut_path):
    job = subprocess.run([*DETECT, astronaut_path, "--model", "snwo"], capture_output=True, text=True)
    assert job.returncode == 2 and job.stderr.count("\n") == 1 and "'snwo'; choose from" in job.stderr


@both_models
def test_ray_loses_a_worker_and_no_row(detect, photos, monkeypatch, model):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on Linux too, this keeps Ray on loopback
    if not find_spec("ray"):
        pytest.skip("needs ray")
    photos(800)
    detect()
    out, start = Path("ray.jsonl"), [sys.executable, Path(__file__).parents[1] / "support" / "cluster.py"]
    with subprocess.Popen(start, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as cluster:
        address = cluster.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        with subprocess.Popen([*DETECT, *model, "photos", "--out", out, "--ray", address]) as job:
            wait_for_rows(job, out, 0)
            assert line_count(out) < 800
            print(file=cluster.stdin, flush=True)
            assert job.wait(300) == 0
    assert out.read_bytes() == Path("faces.jsonl").read_bytes()


def test_ray_tasks_share_cards_and_use_the_other_cores():
    def node(cores, cards=0, alive=True):
        return {"Alive": alive, "Resources": {"CPU": float(cores)} | ({"GPU": float(cards)} if cards else {})}

    mixed = [node(16, 1), node(32), node(0), node(64, 4, alive=False)]
    assert slots(mixed, "auto") == (8, 40, 0.12) and slots(mixed, "cuda") == (8, 0, 0.12)
    assert slots(mixed, "cpu")[:2] == (0, 48) and slots([node(6, 2)], "auto") == (6, 0, 0.33)
