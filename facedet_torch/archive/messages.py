"""What passes between the supervisor and the workers."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from facedet_torch.rows import Row


@dataclass(frozen=True)
class Setup:
    """What a worker needs to load its detector."""

    model: str
    device: str
    peers_root: str | None
    cores: int | None  # by default, as many as torch would use


@dataclass(frozen=True)
class Options:
    """All that decides a row, apart from the model."""

    threshold: float | None
    min_size: float | None
    max_size: float | None
    max_faces: int | None
    turns: bool
    every: int
    pdf_dpi: float


class Ready(NamedTuple):
    """A worker's answer to its setup."""

    model: str  # the same for a renamed file, and another for a retrained one
    options: Options  # with the model's threshold filled in
    cores: int
    on_gpu: bool


class Task(NamedTuple):
    file: int  # its number in the journal
    path: str
    start: int = 0  # the first page that has no row yet
    error: str | None = None  # why it cannot be reached
    strikes: int = 0  # the workers that died while it was under way


class Opened(NamedTuple):
    file: int
    fingerprint: str | None


class Begun(NamedTuple):
    """Sent before each page of a task with strikes, so that another death has a page to blame."""

    file: int
    page: int
    size: tuple[int, int]


class Found(NamedTuple):
    file: int
    row: Row


class Finished(NamedTuple):
    file: int


class Lost(NamedTuple):
    """The worker that had these files is gone."""

    files: list[int]
    cause: str


Event = Opened | Begun | Found | Finished | Lost


class Pool(Protocol):
    """Workers that run the scanner. A file's events come in order, and end with `Finished` or `Lost`."""

    ready: Ready
    batch: int  # files in one submission
    capacity: int  # files under way at a time
    shares_process: bool  # whether one file's crash takes all the others along
    most_strikes: int  # after which a page gets an error row

    def submit(self, tasks: list[Task]) -> None: ...

    def receive(self, seconds: float) -> list[Event] | None:
        """The next events, which are none for a mere sign of life. None if there is no sign within that time."""

    def abandon(self) -> None:
        """Stop all that is under way. No more events come of it."""

    def close(self) -> None: ...
