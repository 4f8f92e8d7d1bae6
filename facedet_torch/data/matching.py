"""Which image a name means: the one place that decides it, for labels of every format and for saved detections.

Names come with other slashes, letter case, suffixes and leading folders. A name fits the image with its stem whose
folders agree furthest, from the innermost. An image then keeps only its best name, so a label for a missing picture
never lands on a namesake. The time is linear, however many images share a name.
"""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from facedet_torch.errors import InputError
from facedet_torch.images import SUFFIXES

SERVED = re.compile(r".*/local-files/\?d=(.+)")  # Label Studio's address of a file that it leaves in place
UPLOADED = re.compile(r"(?:[0-9a-f]{8}(?:-|__))+(.+)")  # and its name for a copy


class Name(NamedTuple):
    """A path, in the form in which it is compared."""

    folders: tuple[str, ...]  # the innermost first
    stem: str
    suffix: str

    @staticmethod
    def of(text: str) -> "Name":
        folded = unicodedata.normalize("NFC", text).casefold().replace("\\", "/")
        *folders, file = [part.strip() for part in folded.split("/") if part not in ("", ".")] or [""]
        suffix = PurePosixPath(file).suffix
        suffix = suffix if suffix in SUFFIXES else ""
        return Name(tuple(reversed(folders)), file.removesuffix(suffix), suffix)


class Image(NamedTuple):
    key: str  # its name in its set
    whole: Name  # with the folders above the set's own
    depth: int  # how many of those folders lie within the set


class Rank(NamedTuple):
    """How well a name fits; higher is better."""

    is_exact: bool
    agreeing_folders: int
    is_whole: bool  # no folder of the name disagrees
    has_same_suffix: bool


class Fit(NamedTuple):
    image: Image
    rank: Rank


class Namesakes:
    """Images with one stem, whose innermost `level` folders agree."""

    def __init__(self, level: int = 0) -> None:
        self.level = level
        self.images: list[Image] = []

    @cached_property
    def by_folder(self) -> dict[str, "Namesakes"]:
        groups: dict[str, Namesakes] = defaultdict(lambda: Namesakes(self.level + 1))
        for image in self.images:
            for folder in image.whole.folders[self.level : self.level + 1]:
                groups[folder].images.append(image)
        return dict(groups)

    @cached_property
    def by_suffix(self) -> dict[str, list[Image]]:
        groups = defaultdict(list)
        for image in self.images:
            groups[image.whole.suffix].append(image)
        return dict(groups)


class ImageIndex:
    def __init__(self, images: Mapping[str, Path | None], base: Path) -> None:
        """`images` has each image's name in its set, and its file if it has one. Relative names start at `base`."""
        self._base = base
        self._exact: dict[str, Image] = {}
        self._by_stem: dict[str, Namesakes] = defaultdict(Namesakes)
        self._by_name: dict[Name, list[Image]] = defaultdict(list)
        for key, path in images.items():
            name = Name.of(key)
            image = Image(key, Name.of(str(path)) if path else name, len(name.folders))
            self._exact[key] = self._exact[os.path.abspath(path) if path else key] = image  # noqa: PTH100
            self._by_name[name].append(image)
            if name.suffix:
                self._by_name[name._replace(suffix="")].append(image)
            self._by_stem[image.whole.stem].images.append(image)
        self._folders = {folder for name in self._by_name for folder in name.folders}
        self._is_one_folder = len({name.folders for name in self._by_name}) == 1

    def match(self, names: Iterable[str]) -> dict[str, str]:
        """The image of each name that has one. A name that fits two images, or ties with another, is an error."""
        fits = {name: fit for name in dict.fromkeys(names) if (fit := self._fit(name))}
        # Once some name has shown what a folder is called, a name that calls it otherwise means another folder.
        best_known: dict[tuple[str, ...], int] = defaultdict(int)
        for image, rank in fits.values():
            best_known[image.whole.folders] = max(best_known[image.whole.folders], rank.agreeing_folders)
        claims: dict[str, list[str]] = defaultdict(list)
        for name, (image, rank) in fits.items():
            if rank.is_whole or rank.agreeing_folders == best_known[image.whole.folders]:
                claims[image.key].append(name)
        matched = {}
        for key, rivals in claims.items():
            best = max(rivals, key=lambda name: fits[name].rank)
            for name in rivals:
                if name == best or fits[name].rank.is_exact or Name.of(name) == Name.of(best):
                    matched[name] = key
                elif fits[name].rank == fits[best].rank:
                    raise InputError(f"{best} and {name} both fit the one image {key}; is one of the two missing?")
        return matched

    def _fit(self, text: str) -> Fit | None:
        if served := SERVED.fullmatch(text):
            text = unquote(served[1], errors="surrogateescape")
        name = Name.of(text)
        if image := self._exact.get(text) or self._exact.get(os.path.abspath(self._base / text)):  # noqa: PTH100
            return Fit(image, Rank(True, len(os.path.commonprefix([name.folders, image.whole.folders])), True, True))
        if len(spelled_otherwise := self._by_name.get(name, [])) == 1:
            return Fit(spelled_otherwise[0], Rank(False, len(name.folders), True, bool(name.suffix)))
        if name.stem not in self._by_stem and (uploaded := UPLOADED.fullmatch(name.stem)):
            name = Name((), _as_uploaded(unquote(uploaded[1])), name.suffix)
            group = self._by_uploaded_stem.get(name.stem)
        else:
            group = self._by_stem.get(name.stem)
        if not group:
            return None
        while group.level < len(name.folders) and name.folders[group.level] in group.by_folder:
            group = group.by_folder[name.folders[group.level]]
        first, *others = group.by_suffix.get(name.suffix, group.images)[:2]
        is_whole = group.level == len(name.folders)
        if not is_whole and group.level < first.depth and self._is_elsewhere(name, group.level):
            return None
        if others:
            raise InputError(
                f"{text} could be {first.key} or {others[0].key}, of several images; give more of its path"
            )
        return Fit(first, Rank(False, group.level, is_whole, first.whole.suffix == name.suffix))

    @cached_property
    def _by_uploaded_stem(self) -> dict[str, Namesakes]:
        groups: dict[str, Namesakes] = defaultdict(Namesakes)
        for stem, namesakes in self._by_stem.items():
            groups[_as_uploaded(stem)].images += namesakes.images
        return groups

    def _is_elsewhere(self, name: Name, agreeing: int) -> bool:
        """Whether a folder that disagrees within the set means another picture, and not just another spelling."""
        return name.folders[agreeing] in self._folders or not (agreeing or self._is_one_folder)


def _as_uploaded(stem: str) -> str:
    """Django, which stores Label Studio's uploads, turns spaces into underscores and drops most signs."""
    return re.sub(r"[^-\w.]", "", stem.replace(" ", "_"))
