"""The pool on this machine: one worker process, with a thread for each core. It is started again when it dies."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

from facedet_torch.archive.messages import Event, Finished, Lost, Options, Ready, Setup, Task
from facedet_torch.archive.supervisor import describe_failure
from facedet_torch.errors import InputError, show_notices

FILES_A_THREAD = 4  # queued, so that no thread waits while the journal is saved
THREADS_A_CORE_ON_GPU = 3  # so that every core decodes while other threads wait for the card


class LocalPool:
    shares_process = True
    most_strikes = 2
    batch = 1

    def __init__(self, setup: Setup, options: Options) -> None:
        self._arguments = setup, options
        self._files: set[int] = set()
        self._worker: Any = None
        self.ready = self._start()
        self.capacity = max(64, FILES_A_THREAD * _threads(self.ready))

    def submit(self, tasks: list[Task]) -> None:
        if self._worker is None and self._start().model != self.ready.model:
            raise InputError("the model's file has changed during the job")
        self._files.update(task.file for task in tasks)
        with suppress(OSError):  # `receive` will find that it has died
            self._connection.send(tasks)

    def receive(self, seconds: float) -> list[Event] | None:
        try:
            if not self._connection.poll(seconds):
                return None
            message = self._connection.recv()
        except (EOFError, OSError):
            message = self._cause_of_death()
        if isinstance(message, str):
            lost = Lost(sorted(self._files), message)
            self.abandon()
            return [lost]
        self._files.difference_update(event.file for event in message if isinstance(event, Finished))
        return message

    def abandon(self) -> None:
        self._files.clear()
        if self._worker is not None:
            self._worker.kill()
            self._worker.join()
            self._connection.close()
            self._worker = None

    close = abandon

    def _start(self) -> Ready:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        worker = context.Process(target=serve, args=(theirs, *self._arguments), daemon=True)
        with _deaf_to_ctrl_c():
            worker.start()
        self._worker = worker
        theirs.close()
        try:
            answer = self._connection.recv()
            if not isinstance(answer, Ready):
                raise InputError(answer)
            return answer
        except EOFError:
            raise InputError(f"the detector could not start: {self._cause_of_death()}") from None
        except BaseException:
            self.abandon()
            raise

    def _cause_of_death(self) -> str:
        self._worker.join(5)
        status = self._worker.exitcode
        if status == -getattr(signal, "SIGKILL", 9):
            return "the system killed the process that read it, as it does when out of memory"
        how = signal.Signals(-status).name if status and status < 0 else f"status {status}"
        return f"it crashed the process that read it ({how})"


def _threads(ready: Ready) -> int:
    return ready.cores * (THREADS_A_CORE_ON_GPU if ready.on_gpu else 1)


@contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    """A process that starts meanwhile stays so, and leaves Ctrl-C to this one."""
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def serve(connection: Connection, setup: Setup, options: Options) -> None:
    """The worker process. It sends `Ready`, then lists of events, and a text if it cannot go on."""
    from facedet_torch.archive.scanner import Scanner

    show_notices()
    sending = threading.Lock()
    queued: set[int] = set()

    def send(message: object) -> None:
        with sending:
            try:
                connection.send(message)
            except OSError:  # the supervisor was killed
                os._exit(1)

    def work(tasks: list[Task]) -> None:
        try:
            for events in scanner.scan(tasks, lambda: max(1, len(queued))):
                send(events)
        except BaseException as error:  # after a lack of memory, only a new process can be trusted
            send(describe_failure(error))
        queued.discard(tasks[0].file)

    try:
        scanner = Scanner.prepare(setup, options)
    except (InputError, OSError, MemoryError) as error:
        send(str(error) or describe_failure(error))
        return
    send(ready := scanner.ready)
    threads = ThreadPoolExecutor(_threads(ready))
    try:
        while True:
            tasks = connection.recv()
            queued.add(tasks[0].file)
            threads.submit(work, tasks)
    except (EOFError, OSError):
        os._exit(0)  # at once, whatever the threads are in the middle of
