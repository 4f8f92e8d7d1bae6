"""Changing another library's process-wide settings for a while, safely with threads."""

import threading
from typing import Any


class Overrides:
    """A context manager. The first thread to enter makes the changes, and the last to leave undoes them."""

    def __init__(self, *changes: tuple[Any, str, Any]) -> None:
        """Each is an object, the name of its attribute, and our value."""
        self._ours = changes
        self._lock = threading.Lock()
        self._inside = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._theirs = [(owner, name, getattr(owner, name)) for owner, name, _ in self._ours]
                for change in self._ours:
                    setattr(*change)
            self._inside += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                for change in self._theirs:
                    setattr(*change)
