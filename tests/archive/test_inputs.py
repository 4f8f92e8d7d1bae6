import os
from pathlib import Path

import pytest

from facedet_torch.archive.inputs import Inputs, read_list

TREE = ["a.jpg", "private/b.jpg", "private/deep/c.jpg", "x/private/d.jpg", "x/Privately.jpg"]


@pytest.fixture
def scans(tmp_path, monkeypatch):
    """Below another folder named private, which must not count."""
    for name in TREE:
        (path := tmp_path / "private" / "scans" / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    monkeypatch.chdir(tmp_path / "private")
    return tmp_path / "private" / "scans"


def names(*arguments):
    return "".join(Path(item.shown).name[0] for item in Inputs(*arguments))


@pytest.mark.parametrize("pattern", ["private/*", "private", "PRIVATE/", "./private/*", "**/private/**"])
def test_a_folder_is_excluded(scans, pattern):
    assert names(["scans"], [pattern]) == names([str(scans)], [pattern]) == "aP"


def test_patterns_fit_whole_paths_and_listed_files(scans):
    assert names(["scans"], ["scans/private/*"]) == names(["scans"], [f"{scans}/private/*"]) == "aPd"
    listed = [f"scans/{name}" for name in TREE]
    assert (
        names(listed, ["private/*"])
        == names(listed, ["private"])
        == names(listed, ["scans/private", "x/private"])
        == "aP"
    )
    assert names(["Mu\u0308ller/a.jpg"], ["Müller"]) == ""


def test_sidecars_are_counted_unless_asked_for(scans):
    for name in ("a.jpg.XMP", "a.xml", "notes.txt", "a.json", "Thumbs.db", "desktop.ini"):
        (scans / name).touch()
    inputs = Inputs(["scans", "scans/notes.txt"])
    assert len(list(inputs)) == len(TREE) + 1 and inputs.passed_over == 6


def test_folders_with_no_inode_numbers(scans, monkeypatch):
    stat = os.stat
    monkeypatch.setattr(os, "stat", lambda *a, **k: os.stat_result(((s := stat(*a, **k))[0], 0, *s[2:])))
    assert names(["scans"]) == "abcPd"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_a_list_as_excel_saves_it(tmp_path, encoding):
    (tmp_path / "list.txt").write_bytes('Müller.jpg\r\n\r\n"café, São João.jpg"\r\n'.encode(encoding))
    assert list(read_list(str(tmp_path / "list.txt"))) == ["Müller.jpg", "café, São João.jpg"]


def test_a_list_of_names_that_are_not_text(tmp_path):
    (path := tmp_path / os.fsdecode(b"caf\xe9.jpg")).touch()
    (tmp_path / "list.txt").write_bytes(os.fsencode(path))
    assert list(read_list(str(tmp_path / "list.txt"))) == [str(path)]
