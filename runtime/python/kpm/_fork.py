"""Keeps a fork from copying a lock that another thread holds inside the runtime."""

import os
import threading

from . import _native
from ._errors import DriverError


class _Gate:
    """Any number of threads may be inside. A fork waits until no other thread is."""

    def __init__(self) -> None:
        self._reset()
        self._inherited: list[str] = []
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._close, after_in_parent=self._open, after_in_child=self._in_child
            )

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._inside: set[int] = set()
        self._forks = 0

    def __enter__(self) -> None:
        with self._changed:
            while self._forks:
                self._changed.wait()
            self._inside.add(threading.get_ident())

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._inside.discard(threading.get_ident())
            if self._forks:
                self._changed.notify_all()

    def _close(self) -> None:
        with self._changed:
            self._forks += 1
            self._changed.wait_for(lambda: self._inside <= {threading.get_ident()})

    def _open(self) -> None:
        with self._changed:
            self._forks -= 1
            self._changed.notify_all()

    def _in_child(self) -> None:
        self._reset()
        self._inherited = _native.started_apis()

    def check_driver(self, api: str | None) -> None:
        if api in self._inherited:
            raise DriverError(
                f"the {api} driver was started before this process was forked, so it cannot be used"
                "\nhint: use multiprocessing's `spawn` method, or fork before loading any module"
            )


gate = _Gate()
