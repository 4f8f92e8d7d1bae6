"""Seeing every file through to its last row, whatever it does to the worker that reads it.

When a worker dies, runs out of memory or falls silent, each file that it had gets a strike, and is tried again by
itself from its next page. A page that keeps killing workers gets an error row, and its file goes on.
"""

import itertools
import time
from collections import deque
from collections.abc import Iterator

from facedet_torch.archive.journal import Echo, Journal
from facedet_torch.archive.messages import Begun, Event, Finished, Found, Lost, Opened, Pool, Task
from facedet_torch.rows import make_row

TICK = 0.25  # seconds between saves


class Supervisor:
    def __init__(self, pool: Pool, journal: Journal, patience: float) -> None:
        """`patience` is the seconds without a sign of life after which the workers count as stuck."""
        self.pool = pool
        self.journal = journal
        self.patience = patience
        self.finished = 0  # files
        self._under_way: dict[int, Task] = {}
        self._suspects: deque[Task] = deque()  # that wait for another try
        self._begun: dict[int, Begun] = {}

    def run(self, tasks: Iterator[Task], echo: Echo | None = None) -> Iterator[int]:
        """Yields after each save the number of files finished. `echo` gets each row as it reaches the output."""
        saved = time.monotonic()
        silence = 0.0
        while self._top_up(tasks):
            events = self.pool.receive(TICK)
            silence = silence + TICK if events is None else 0.0
            if silence > self.patience:
                self.pool.abandon()
                silence = 0.0
                events = [Lost(list(self._under_way), f"it gave no result within {self.patience:g} seconds")]
            for event in events or ():
                self._handle(event)
            if time.monotonic() - saved >= TICK:
                self.journal.save(echo)
                yield self.finished
                saved = time.monotonic()
        self.journal.save(echo)

    def _top_up(self, tasks: Iterator[Task]) -> bool:
        """Keep the pool busy. False once there is nothing left to wait for."""
        while len(self._under_way) + self.pool.batch <= self._capacity():
            batch = [self._suspects.popleft()] if self._suspects else list(itertools.islice(tasks, self.pool.batch))
            if not batch:
                break
            self._under_way |= {task.file: task for task in batch}
            self.pool.submit(batch)
        return bool(self._under_way)

    def _capacity(self) -> int:
        """A suspect has the process to itself, so that its death is its own doing."""
        first = next(iter(self._under_way.values()), None)
        has_suspect = self._suspects or (first and first.strikes)
        return self.pool.batch if has_suspect and self.pool.shares_process else self.pool.capacity

    def _handle(self, event: Event) -> None:
        match event:
            case Opened(file, fingerprint):
                self.journal.identify(file, fingerprint)
            case Begun(file):
                self._begun[file] = event
            case Found(file, row):
                self.journal.add(file, row)
                self._begun.pop(file, None)
                task = self._under_way[file]
                self._under_way[file] = task._replace(start=row["page"] + 1, strikes=min(task.strikes, 1))
            case Finished(file):
                self.journal.finish(file)
                del self._under_way[file]
                self.finished += 1
            case Lost(files, cause):
                for file in filter(self._under_way.__contains__, files):
                    self._strike(file, cause)

    def _strike(self, file: int, cause: str) -> None:
        task = self._under_way[file]
        begun = self._begun.pop(file, None)
        if task.strikes + 1 < self.pool.most_strikes:
            self._suspects.append(self._under_way.pop(file)._replace(strikes=task.strikes + 1))
        elif begun:
            self._handle(Found(file, make_row(task.path, begun.page, begun.size, error=cause)))
            self._suspects.append(self._under_way.pop(file))
        else:  # it died before it came to a page, so there is no getting past
            self._handle(Found(file, make_row(task.path, task.start, None, error=cause)))
            self._handle(Finished(file))


def describe_failure(error: BaseException) -> str:
    """For a row: what an exception that ended a worker means."""
    text = str(error).strip().partition("\n")[0][:200]
    if isinstance(error, MemoryError) or "memory" in text.lower() or "alloc" in text.lower():
        return f"out of memory{': ' * bool(text)}{text}"
    return f"{type(error).__name__}: {text}"
