"""The pool on a Ray cluster. Workers read the files themselves, so every node must see them at the same path."""

import logging
import uuid
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from facedet_torch.archive.local import GPU_BATCH
from facedet_torch.archive.messages import Event, Lost, Options, Setup, Task
from facedet_torch.archive.scanner import Scanner
from facedet_torch.archive.supervisor import describe_failure
from facedet_torch.devices import choose_device
from facedet_torch.errors import InputError, check_choice, require

CPU_BATCH = 8  # files

_installed: dict[str, Scanner] = {}  # in a Ray worker: the current job's scanner


class RayPool:
    shares_process = False
    most_strikes = 4  # machines also fail for reasons of their own

    def __init__(self, setup: Setup, options: Options, address: str) -> None:
        check_choice("device with --ray", setup.device, ["auto", "cpu", "cuda"])
        if address == "local":  # Ray would start a cluster of its own, which is slower here than our threads
            raise InputError("--ray takes the address of a running cluster; leave it out to use this machine")
        self._ray = ray = require("ray", "--ray", "ray")
        scanner = Scanner.prepare(replace(setup, device="cpu"), options)
        self.ready = scanner.ready
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise InputError(f"cannot join the Ray cluster at {address}: {error}") from error
        resources = ray.cluster_resources()
        on_gpu = setup.device != "cpu" and resources.get("GPU", 0) > 0
        if setup.device == "cuda" and not on_gpu:
            ray.shutdown()
            raise InputError("--device cuda needs a GPU, and the Ray cluster has none")
        self.batch = GPU_BATCH if on_gpu else CPU_BATCH
        self.capacity = self.batch * (4 * int(resources.get("CPU", 1)) + 16)
        self._remote = ray.remote(num_gpus=int(on_gpu), max_retries=0, max_calls=0)(_scan_on_worker)
        stored = [ray.put(replace(scanner, cores=1))]  # in a list, so that a worker fetches it only once
        self._job = uuid.uuid4().hex, stored, "cuda" if on_gpu else "cpu"
        self._streams: dict[Any, list[int]] = {}  # each running task's events, and its files

    def submit(self, tasks: list[Task]) -> None:
        self._streams[self._remote.remote(*self._job, tasks)] = [task.file for task in tasks]

    def receive(self, seconds: float) -> list[Event] | None:
        failures = self._ray.exceptions
        ready, _ = self._ray.wait(list(self._streams), timeout=seconds)
        if not ready:
            return None
        try:
            return self._ray.get(next(ready[0]))
        except StopIteration:
            del self._streams[ready[0]]
            return []
        except failures.OutOfMemoryError:
            cause = "out of memory"
        except (failures.WorkerCrashedError, failures.NodeDiedError, failures.ObjectLostError):
            cause = "it crashed every worker that read it"
        except failures.RayError as error:
            last_words = str(error).splitlines()[-1]
            raise InputError(f"the Ray cluster failed; run the same command to go on. {last_words}") from error
        return [Lost(self._streams.pop(ready[0]), cause)]

    def abandon(self) -> None:
        while self._streams:
            self._ray.cancel(self._streams.popitem()[0], force=True)

    def close(self) -> None:
        self._streams.clear()
        self._ray.shutdown()


def _scan_on_worker(job: str, stored: list[Any], device: str, tasks: list[Task]) -> Iterator[list[Event]]:
    if job not in _installed:
        _installed.clear()
        _installed[job] = require("ray", "--ray", "ray").get(stored[0])
        _installed[job].detector.to(choose_device(device))
    try:
        yield from _installed[job].scan(tasks)
    except Exception as error:
        yield [Lost([task.file for task in tasks], describe_failure(error))]
