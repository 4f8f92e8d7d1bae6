"""The files below a dataset's folder."""

from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path

from facedet_torch.data.matching import ImageIndex
from facedet_torch.errors import InputError
from facedet_torch.files import walk
from facedet_torch.images import SUFFIXES


class Folder:
    """Hidden files are left out."""

    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise InputError(f"no folder at {root}")
        self.root = root

    @cached_property
    def files(self) -> list[Path]:
        """A folder's own files come before its subfolders'. A folder that is linked twice counts once."""
        paths = []
        for path, _, error in walk(str(self.root)):
            if error and Path(path).is_dir():
                raise InputError(f"cannot read {path}: {error}")
            paths.append(Path(path))
        paths.sort(key=lambda path: (path.parent.parts, path.name))
        first_names: dict[Path, Path] = {}
        for folder in dict.fromkeys(path.parent for path in paths):
            first_names.setdefault(folder.resolve(), folder)
        kept = set(first_names.values())
        return [path for path in paths if path.parent in kept]

    @cached_property
    def with_images(self) -> set[Path]:
        """The folders that hold images themselves."""
        return {path.parent for path in self.ending(SUFFIXES)}

    def ending(self, suffixes: Collection[str]) -> list[Path]:
        """The files with one of these suffixes, given in lower case."""
        return [path for path in self.files if path.suffix.lower() in suffixes]

    def named(self, name: str) -> Path | None:
        return next((path for path in self.files if path.name.lower() == name.lower()), None)

    def require(self, name: str) -> Path:
        if path := self.named(name):
            return path
        raise InputError(f"no {name} in {self.root}")

    def only(self, suffixes: Collection[str], kind: str) -> Path:
        if len(candidates := self.ending(suffixes)) != 1:
            raise InputError(
                f"{self.root} holds {len(candidates)} {kind} files; give the path of the one with the labels"
            )
        return candidates[0]

    def name_of(self, path: Path) -> str:
        return (path.relative_to(self.root) if path.is_relative_to(self.root) else path).as_posix()

    def images(self, names: Mapping[str, object]) -> dict[str, Path]:
        """The image that each name means. `names` also tells where each stands, for the error if it has none."""
        found = self.find_images(names)
        for name, where in names.items():
            if name not in found:
                raise InputError(f"{where}: no image {name} in {self.root}")
        return found

    def image(self, name: str, where: object) -> Path:
        return self.images({name: where})[name]

    def find_images(self, names: Collection[str]) -> dict[str, Path]:
        """As `images`, but a name without one is left out."""
        direct = {name: self.root / name for name in names if _is_file(self.root / name)}
        if len(direct) == len(names):  # spares the walk
            return direct
        return {name: self.root / key for name, key in self._index.match(names).items()} | direct

    @cached_property
    def _index(self) -> ImageIndex:
        return ImageIndex({self.name_of(path): path for path in self.ending(SUFFIXES)}, self.root)


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # a name too long for any file
        return False
