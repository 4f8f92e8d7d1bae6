"""Where the scanning happens: on this machine's threads, or on a Ray cluster."""

import itertools
import logging
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

from facedet_torch.collection.inputs import Input
from facedet_torch.collection.journal import Journal
from facedet_torch.collection.quarantine import Quarantine
from facedet_torch.collection.scanner import Scanner
from facedet_torch.devices import choose_device
from facedet_torch.errors import InputError, require
from facedet_torch.records import Row, make_row

Item = TypeVar("Item")
Finished = Generator[tuple[Input, list[Row]], None, None]

_installed: dict[str, Scanner] = {}  # in a Ray worker: the current job's scanner


def in_order(submit: Callable[[Item], Future], items: Iterable[Item], ahead: int) -> Iterator[tuple[Item, Future]]:
    """Keep a few items under way, and hand them back in their own order, so that memory stays flat."""
    queue: deque[tuple[Item, Future]] = deque()
    try:
        for item in items:
            queue.append((item, submit(item)))
            if len(queue) > ahead:
                yield queue.popleft()
        while queue:
            yield queue.popleft()
    finally:
        for _, future in queue:
            future.cancel()


def on_threads(scanner: Scanner, journal: Journal) -> Finished:
    """A file to each core: one decodes while another detects, with no thread waiting on another."""
    chunks = _chunks(journal.pending(), 1 if scanner.detector.device.type == "cpu" else 32)
    with Quarantine(scanner, journal) as quarantine, ThreadPoolExecutor(scanner.cores) as threads:
        for chunk, future in in_order(lambda chunk: threads.submit(quarantine.scan, chunk), chunks, 16 * scanner.cores):
            yield from zip(chunk, future.result(), strict=True)


def on_ray(scanner: Scanner, files: Iterator[Input], address: str, device: str) -> Finished:
    """Workers read the files themselves, so every node must see them at the same path."""
    if address == "local":  # Ray would start a cluster of its own, which is slower here than our threads
        raise InputError("--ray takes the address of a running cluster; leave it out to use this machine")
    ray = require("ray", "--ray", "ray")
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise InputError(f"cannot join the Ray cluster at {address}: {error}") from error
    try:
        resources = ray.cluster_resources()
        gpus = int(device != "cpu" and resources.get("GPU", 0) > 0)
        if device.startswith("cuda") and not gpus:
            raise InputError(f"--device {device} needs a GPU, and the Ray cluster has none")
        task = ray.remote(num_gpus=gpus, max_retries=3, max_calls=0)(_scan_on_worker)
        job, stored = (uuid.uuid4().hex, [ray.put(replace(scanner, cores=1))])  # in a list, so fetched only when needed

        def submit(chunk: list[Input]) -> Future:
            return task.remote(job, stored, "cuda" if gpus else "cpu", chunk).future()

        def collect(chunk: list[Input], future: Future) -> Finished:
            try:
                yield from zip(chunk, future.result(), strict=True)
            except (ray.exceptions.WorkerCrashedError, ray.exceptions.NodeDiedError, ray.exceptions.OutOfMemoryError):
                for item in chunk:  # one file that kills workers must not take its neighbours along
                    failed = [(item, [make_row(item.shown, 0, None, None, "every worker that read it died")])]
                    yield from collect([item], submit([item])) if len(chunk) > 1 else failed

        for chunk, future in in_order(submit, _chunks(files, 32 if gpus else 8), 4 * int(resources.get("CPU", 1)) + 16):
            yield from collect(chunk, future)
    except ray.exceptions.RayError as error:
        raise InputError(
            f"the Ray cluster failed; run the same command to go on. {str(error).splitlines()[-1]}"
        ) from error
    finally:
        ray.shutdown()


def _scan_on_worker(job: str, stored: list[Any], device: str, files: list[Input]) -> list[list[Row]]:
    if job not in _installed:
        _installed.clear()
        _installed[job] = require("ray", "--ray", "ray").get(stored[0])
        _installed[job].detector.to(choose_device(device))
    return _installed[job].scan(files)


def _chunks(files: Iterator[Input], size: int) -> Iterator[list[Input]]:
    return iter(lambda: list(itertools.islice(files, size)), [])
