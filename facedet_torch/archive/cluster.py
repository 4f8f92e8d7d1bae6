"""The pool on a Ray cluster. Workers read the files themselves, so every node must see them at the same path."""

import logging
import math
import uuid
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from facedet_torch.archive.messages import Event, Lost, Options, Setup, Task
from facedet_torch.archive.scanner import Scanner
from facedet_torch.archive.supervisor import describe_failure
from facedet_torch.devices import choose_device
from facedet_torch.errors import InputError, check_choice, require

TASKS_A_GPU = 8  # each decodes on one core, and holds a CUDA context
QUEUED_ON_GPU = 2  # tasks for each that runs

_installed: dict[tuple[str, str], Scanner] = {}  # in a Ray worker: the current job's scanner


class Slots(NamedTuple):
    """How many tasks can run at a time."""

    on_gpus: int
    on_cpus: int
    share: float  # of a GPU, for one task


def slots(nodes: list[dict[str, Any]], device: str) -> Slots:
    """From Ray's list of nodes. Cores that no card needs work by themselves, unless the device is "cuda"."""
    machines = [node["Resources"] for node in nodes if node["Alive"]]
    sizes = [(int(own.get("CPU", 0)), int(own.get("GPU", 0)) * (device != "cpu")) for own in machines]
    sharing = min([TASKS_A_GPU, *(max(1, cores // cards) for cores, cards in sizes if cores and cards)])
    on_gpus = sum(min(cores, sharing * cards) for cores, cards in sizes)
    on_cpus = sum(cores for cores, _ in sizes) - on_gpus
    return Slots(on_gpus, 0 if device == "cuda" else on_cpus, math.floor(100 / sharing) / 100)


class RayPool:
    batch = 8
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
        self._gpu_slots, self._cpu_slots, share = slots(ray.nodes(), setup.device)
        if setup.device == "cuda" and not self._gpu_slots:
            ray.shutdown()
            raise InputError("--device cuda needs a GPU, and the Ray cluster has none")
        # Beside GPUs, a queued CPU task would take a core that a card needs.
        cpu_tasks = self._cpu_slots if self._gpu_slots else 4 * self._cpu_slots + 16
        self.capacity = self.batch * (QUEUED_ON_GPU * self._gpu_slots + cpu_tasks)
        self._remote = ray.remote(max_retries=0, max_calls=0)(_scan_on_worker)
        self._remote_on_gpu = self._remote.options(num_gpus=share)
        self._gpu_device = setup.device
        stored = [ray.put(replace(scanner, cores=1))]  # in a list, so that a worker fetches it only once
        self._job = uuid.uuid4().hex, stored
        self._streams: dict[Any, list[int]] = {}  # each running task's events, and its files
        self._on_gpu: set[Any] = set()

    def submit(self, tasks: list[Task]) -> None:
        self._on_gpu &= self._streams.keys()
        has_room = len(self._on_gpu) < QUEUED_ON_GPU * self._gpu_slots
        if self._gpu_slots and (has_room or not self._cpu_slots):
            self._on_gpu.add(stream := self._remote_on_gpu.remote(*self._job, self._gpu_device, tasks))
        else:
            stream = self._remote.remote(*self._job, "cpu", tasks)
        self._streams[stream] = [task.file for task in tasks]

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
    if (job, device) not in _installed:
        scanner = require("ray", "--ray", "ray").get(stored[0])
        scanner.detector.to(choose_device(device))
        _installed.clear()
        _installed[job, device] = scanner
    try:
        yield from _installed[job, device].scan(tasks)
    except Exception as error:
        _installed.clear()  # or the next task would meet the pages that failed
        yield [Lost([task.file for task in tasks], describe_failure(error))]
