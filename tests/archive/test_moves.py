"""Whatever happens to the files between runs, each page has one row, and nothing else is touched."""

import os
import shutil
import tempfile
from contextlib import chdir, suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from jobs import InlinePool, Killed, rows, snapshot
from PIL import Image

from facedet_torch.archive import supervisor

EXPORTS = "--csv", "f.csv", "--coco", "f.json", "--voc", "voc", "--crops", "photos/crops", "--sheet", "sheet"


def test_a_renamed_folder_keeps_its_rows_under_todays_path(detect, command, photos):
    photos(3)
    detect()
    Path("photos").rename("scans")
    Image.new("L", (77, 66)).save("scans/box 1/0001.jpg")
    assert "2 done earlier" in command("detect", "scans", "--out", "faces.jsonl")[1]
    assert [(row["path"], row["width"]) for row in rows()] == [
        ("scans/box 1/0000.jpg", 300),
        ("scans/box 1/0002.jpg", 298),
        ("scans/box 1/0001.jpg", 77),
    ]


@pytest.mark.parametrize("how", ["move", "copy", "copy with new times"])
def test_a_project_knows_its_exports_elsewhere(detect, photos, monkeypatch, tmp_path, tmp_path_factory, how):
    photos(2)
    assert detect(*EXPORTS)[0] == 0
    before, home = snapshot(tmp_path), tmp_path_factory.mktemp("elsewhere") / "project"
    shutil.copytree(tmp_path, home, copy_function=shutil.copy if "times" in how else shutil.copy2)
    monkeypatch.chdir(home)
    if how == "move":
        shutil.rmtree(tmp_path)
    assert detect()[0] == 0 and len(rows()) == 2  # its crops are no input, named or not
    assert detect(*EXPORTS)[0] == 0 and len(rows()) == 2
    assert len(list(home.glob("photos/crops/*/*.jpg"))) == 2
    assert [str(home) in path.read_text() for path in home.glob("voc/*/*.xml")] == [True, True]
    assert how == "move" or snapshot(tmp_path) == before


@pytest.mark.parametrize("second", ["crops_b", "crops_a"])
def test_a_new_job_leaves_an_earlier_ones_crops(command, portrait, second):
    for name in "ab":
        Path(name).mkdir()
        portrait.save(f"{name}/1.jpg")
    command("detect", "a", "--out", "f.jsonl", "--crops", "crops_a")
    before = snapshot("crops_a")
    Path("f.jsonl").unlink()
    assert command("detect", "b", "--out", "f.jsonl", "--crops", second)[0] == 0
    assert len(before) == 2 and before.items() <= snapshot("crops_a").items()


def test_only_a_folder_that_is_named_is_tidied(detect, photos):
    folder = photos(1)
    detect("--crops", "first")
    before = snapshot("first")
    os.utime(folder / "0000.jpg", (1, 1))
    assert detect("--crops", "second")[0] == 0 and snapshot("first") == before


def test_a_stranger_of_the_same_size_and_time_gets_its_own_row(detect, photos, portrait):
    folder = photos(0)
    for name, image in (("a.bmp", portrait), ("b.bmp", Image.new("RGB", portrait.size))):
        image.save(name)
        os.utime(name, (1, 1))
    Path("a.bmp").rename(folder / "1.bmp")
    detect()
    Path("b.bmp").replace(folder / "1.bmp")
    detect()
    assert [row["faces"] for row in rows()] == [[]]


class Archive(RuleBasedStateMachine):
    """Every version of every file has a width of its own, so a row shows which one it was made from."""

    run = None
    places = st.tuples(st.sampled_from(["", "x", "x/y", "z"]), st.sampled_from(["1.tif", "2.tif", "3.tif"]))

    def __init__(self):
        super().__init__()
        self.scratch = tempfile.TemporaryDirectory()
        self.project, self.scans = Path(self.scratch.name, "project"), "scans"
        (self.project / self.scans).mkdir(parents=True)
        (self.project / "drawn").mkdir()
        (self.project / "drawn" / "mine.jpg").write_text("mine")
        self.files = {}  # by place: the width and the number of pages
        self.retired = set()  # the widths of versions that have been deleted or replaced
        self.count = 0

    def teardown(self):
        self.scratch.cleanup()

    def path(self, place):
        (path := Path(self.project, self.scans, *place)).parent.mkdir(parents=True, exist_ok=True)
        return path

    def retire(self, place):
        if place in self.files:
            self.retired.add(self.files.pop(place)[0])

    @rule(place=places, pages=st.integers(1, 3))
    def add_or_change(self, place, pages):
        self.count += 1
        first, *others = (Image.fromarray(np.full((9, 8 + self.count), page, np.uint8)) for page in range(pages))
        first.save(self.path(place), save_all=True, append_images=others)
        self.retire(place)
        self.files[place] = 8 + self.count, pages

    @precondition(lambda self: self.files)
    @rule(data=st.data(), to=places | st.none(), copies=st.booleans())
    def move_or_delete(self, data, to, copies):
        place = data.draw(st.sampled_from(sorted(self.files)))
        if to is None:
            self.path(place).unlink()
            self.retire(place)
        elif to != place:
            shutil.copy(self.path(place), self.path(to)) if copies else self.path(place).replace(self.path(to))
            self.path(place).unlink(missing_ok=True)
            self.retire(to)
            self.files[to] = self.files.pop(place)

    @rule(whole=st.booleans())
    def rename_the_scans_or_the_project(self, whole):
        self.count += 1
        if whole:
            self.project = self.project.rename(self.project.with_name(f"project{self.count}"))
        else:
            self.scans = (self.project / self.scans).rename(self.project / f"scans{self.count}").name

    @rule(life=st.integers(0, 12), cut=st.integers(0, 200))
    def get_killed(self, life, cut):
        with suppress(Killed):
            self.detect(life)
        out = self.project / "faces.jsonl"
        os.truncate(out, max(0, out.stat().st_size - cut))

    @rule()
    def finish(self):
        assert self.detect(None) == 0
        found = [(row["path"], row["page"], row["width"]) for row in rows(self.project / "faces.jsonl")]
        expected = [
            (Path(self.scans, *place).as_posix(), page, width)
            for place, (width, pages) in self.files.items()
            for page in range(pages)
        ]
        assert sorted(row for row in found if row[2] not in self.retired) == sorted(expected)
        assert len({row[:2] for row in found}) == len(found) == len({row[1:] for row in found})
        drawn = [Image.open(path).width for path in self.project.glob("drawn/*/*.jpg")]
        assert sorted(width for width in drawn if width not in self.retired) == sorted(row[2] for row in expected)

    def detect(self, life):
        before = snapshot(self.project / self.scans)
        InlinePool.life = life
        try:
            with chdir(self.project):
                return self.run("detect", self.scans, "--out", "faces.jsonl", "--drawn", "drawn", "--csv", "f.csv")[0]
        finally:
            InlinePool.life = None
            assert snapshot(self.project / self.scans) == before

    @invariant()
    def nothing_else_is_touched(self):
        ours = {self.scans, "drawn", "f.csv", "faces.jsonl", "faces.jsonl.state"}
        assert {path.name for path in self.project.iterdir()} <= ours
        assert (self.project / "drawn" / "mine.jpg").read_text() == "mine"


@pytest.mark.parametrize("model", [["--model", "pca"]])
def test_any_history_leaves_one_row_a_page(command, monkeypatch):
    monkeypatch.setattr(supervisor, "TICK", 0)
    monkeypatch.setattr(Archive, "run", staticmethod(command))
    run_state_machine_as_test(Archive, settings=settings(stateful_step_count=40, max_examples=80))


def test_a_scan_whose_name_ends_like_an_exports_is_scanned(detect, photos, portrait):
    portrait.save(photos(0) / "scan-202401151230.jpg")
    for _ in range(2):
        assert detect("--crops", "photos", "--sheet", "photos")[0] == 0 and len(rows()) == 1
